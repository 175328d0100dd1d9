package store

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"

	"github.com/peerd-net/peerd/internal/store/kv"
)

const keyBytes = 32

var keyPattern = regexp.MustCompile(`^[[:xdigit:]]{64}$`)

func keyFile(dir, name string) twinFile { return twinFile{filepath.Join(dir, name), keyPattern} }

func formatFile(dir string) twinFile { return twinFile{filepath.Join(dir, formatName), formatPattern} }

// loadFiles reads, or creates, what lies outside the database.
func (s *Store) loadFiles() error {
	dir := s.cfg.Dir
	if _, err := s.loadOrCreate(formatFile(dir), formatLine); err != nil {
		return err
	}
	seed := make([]byte, keyBytes)
	_, _ = rand.Read(seed) // Never fails.
	identity, err := s.loadOrCreate(keyFile(dir, identityName), hex.EncodeToString(seed))
	if err != nil {
		return err
	}
	s.identity = ed25519.NewKeyFromSeed(decodeKey(identity))
	networkKey, err := s.loadTwin(keyFile(dir, networkKeyName))
	if err != nil {
		return err
	}
	s.networkKey = decodeKey(networkKey)
	if err := errors.Join(s.notebook.open(filepath.Join(dir, notebookName)), kv.SyncDir(dir)); err != nil {
		s.log.Warn("cannot set space aside for a full disk; the next start will try again", "cause", err)
	}
	return os.RemoveAll(filepath.Join(dir, restoreName))
}

func (s *Store) loadOrCreate(f twinFile, initial string) (string, error) {
	line, err := s.loadTwin(f)
	if line != "" || err != nil {
		return line, err
	}
	return initial, f.write(initial)
}

// decodeKey takes a line that matches keyPattern, or an empty one.
func decodeKey(line string) []byte {
	key, _ := hex.DecodeString(line)
	return key
}

// Identity is the peer's private key, made when the directory was first opened.
func (s *Store) Identity() ed25519.PrivateKey { return s.identity }

// NetworkKey returns the remembered network key, if there is one.
func (s *Store) NetworkKey() ([]byte, bool) {
	s.keyMu.Lock()
	defer s.keyMu.Unlock()
	return bytes.Clone(s.networkKey), len(s.networkKey) > 0
}

// SetNetworkKey remembers a 32-byte network key. Setting the same key writes nothing.
func (s *Store) SetNetworkKey(key []byte) error {
	if len(key) != keyBytes {
		return fmt.Errorf("a network key is %d bytes (64 hex digits), not %d", keyBytes, len(key))
	}
	s.keyMu.Lock()
	defer s.keyMu.Unlock()
	if bytes.Equal(key, s.networkKey) {
		return nil
	}
	if err := keyFile(s.cfg.Dir, networkKeyName).write(hex.EncodeToString(key)); err != nil {
		return fmt.Errorf("save the network key: %w", err)
	}
	s.networkKey = bytes.Clone(key)
	return nil
}

// ReadNetworkKey reads the key of a data directory, also while its peer runs.
// The error matches fs.ErrNotExist if there is none.
func ReadNetworkKey(dir string) ([]byte, error) {
	file := keyFile(dir, networkKeyName)
	line, damaged, err := file.read()
	switch {
	case err != nil:
		return nil, fmt.Errorf("read the network key: %w; run this as the user that runs the peer", err)
	case line != "":
		return decodeKey(line), nil
	case damaged:
		return nil, fmt.Errorf("%w: %s is not 64 hex digits; take the key from another member", ErrDamaged, file.path)
	}
	return nil, fmt.Errorf("no network key in %s (%w); start the peer first, or name its directory with --data", dir, os.ErrNotExist)
}
