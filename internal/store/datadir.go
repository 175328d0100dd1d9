package store

import (
	"errors"
	"fmt"
	"io/fs"
	"math/bits"
	"os"
	"path/filepath"
	"regexp"
	"strconv"

	"github.com/gofrs/flock"

	"github.com/peerd-net/peerd/internal/store/kv"
)

const (
	formatVersion = 1

	formatName     = "FORMAT"
	lockName       = "LOCK"
	identityName   = "identity.key"
	networkKeyName = "network.key"
	notebookName   = "NOTEBOOK"
	databaseName   = "db"
	rebuildName    = "db.rebuilding"
	restoreName    = "db.restoring"
)

var (
	// ErrLocked reports that another process is using the data directory.
	ErrLocked = errors.New("in use by another peerd")
	// ErrNewerFormat reports a data directory or a backup from a later release.
	ErrNewerFormat = errors.New("written by a newer peerd")

	formatLine    = fmt.Sprintf("peerd data directory, format %d", formatVersion)
	formatPattern = regexp.MustCompile(`^peerd data directory, format (\d+)$`)
)

// lockDir creates and locks a data directory. It touches none of a newer format.
func lockDir(dir string) (*flock.Flock, error) {
	if dir == "" {
		return nil, errors.New("no data directory is set; name one with --data")
	}
	if err := checkFormat(dir); err != nil {
		return nil, err
	}
	unusable := func(err error) error {
		return fmt.Errorf("cannot use data directory %s: %w; choose a writable directory with --data", dir, err)
	}
	if err := makeDirDurably(dir); err != nil {
		return nil, unusable(err)
	}
	lock := flock.New(filepath.Join(dir, lockName))
	if locked, err := lock.TryLock(); err != nil {
		return nil, unusable(err)
	} else if !locked {
		return nil, fmt.Errorf("data directory %s is locked, %w; stop that one, or choose another directory with --data", dir, ErrLocked)
	}
	return lock, nil
}

func checkFormat(dir string) error {
	file := formatFile(dir)
	plain, spare, _ := file.readBoth() // An unreadable directory fails with a better message later.
	if spare == formatLine && oneBitApart(plain, spare) {
		return nil
	}
	for _, line := range []string{plain, spare} {
		if match := formatPattern.FindStringSubmatch(line); match != nil {
			if version, _ := strconv.Atoi(match[1]); version > formatVersion {
				return fmt.Errorf("data directory %s was %w (format %s; this release reads format %d); upgrade peerd, or choose another directory with --data",
					dir, ErrNewerFormat, match[1], formatVersion)
			}
		}
	}
	return nil
}

func oneBitApart(a, b string) bool {
	differing := 0
	for i := range min(len(a), len(b)) {
		differing += bits.OnesCount8(a[i] ^ b[i])
	}
	return len(a) == len(b) && differing == 1
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// makeDirDurably also syncs the parents, or a power cut could take the whole directory.
func makeDirDurably(dir string) error {
	dir = filepath.Clean(dir)
	parent := filepath.Dir(dir)
	if exists(dir) || parent == dir {
		return nil
	}
	if err := makeDirDurably(parent); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return kv.SyncDir(parent)
}

func renameDurably(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return kv.SyncDir(filepath.Dir(to))
}

func writeDurably(path, content string) error {
	temporary := path + ".tmp"
	file, err := os.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteString(content)
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		return errors.Join(err, os.Remove(temporary))
	}
	return renameDurably(temporary, path)
}
