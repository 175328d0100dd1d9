//go:build system && linux

package faults

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

// dataFile is a file of a peer.
type dataFile struct {
	path string
	// used leaves out the zeros at the end of a preallocated file, where damage
	// would prove nothing.
	used int64
}

// filesIn lists the files of a directory that have any content, largest first.
func filesIn(t *testing.T, dir string) []dataFile {
	t.Helper()
	entries, err := os.ReadDir(dir)
	must(t, err)
	var files []dataFile
	for _, entry := range entries {
		if entry.IsDir() {
			continue
		}
		path := filepath.Join(dir, entry.Name())
		used, err := usedBytes(path)
		must(t, err)
		if used > 0 {
			files = append(files, dataFile{path, used})
		}
	}
	slices.SortStableFunc(files, func(a, b dataFile) int { return int(b.used - a.used) })
	return files
}

// databaseFiles lists the files of the machine's database, largest first.
func (m *machine) databaseFiles() []dataFile {
	m.lab.t.Helper()
	return filesIn(m.lab.t, filepath.Join(m.Data, "db"))
}

func usedBytes(path string) (int64, error) {
	file, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	var used int64
	chunk := make([]byte, 1<<16)
	for offset := int64(0); ; offset += int64(len(chunk)) {
		n, err := file.ReadAt(chunk, offset)
		if err != nil && !errors.Is(err, io.EOF) {
			return 0, err
		}
		content := len(bytes.TrimRight(chunk[:n], "\x00"))
		if content == 0 {
			return used, nil
		}
		used = offset + int64(content)
	}
}

func (f dataFile) flipBits(t *testing.T, random *rand.Rand, bits int) {
	t.Helper()
	file, err := os.OpenFile(f.path, os.O_RDWR, 0)
	must(t, err)
	defer file.Close()
	for range bits {
		var b [1]byte
		offset := random.Int64N(f.used)
		_, err := file.ReadAt(b[:], offset)
		must(t, err)
		b[0] ^= 1 << random.IntN(8)
		_, err = file.WriteAt(b[:], offset)
		must(t, err)
	}
	must(t, file.Sync())
}

func (f dataFile) truncate(t *testing.T, random *rand.Rand) {
	t.Helper()
	must(t, os.Truncate(f.path, random.Int64N(f.used)))
}
