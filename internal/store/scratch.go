package store

import (
	"log/slog"
	"os"
	"path/filepath"
)

// openScratch makes an empty database beside the real one, to be filled and
// then renamed. The caller holds the directory's lock.
func openScratch(dir, name string, log *slog.Logger) (*Store, error) {
	s := newStore(Config{Dir: dir, Logger: log}, filepath.Join(dir, name))
	if err := os.RemoveAll(s.dbDir); err != nil {
		return nil, err
	}
	return s, s.openDatabase()
}

// loader fills a scratch store in commits of a bounded size.
type loader struct {
	store *Store
	write Write
	bytes int
}

func (l *loader) add(aged Aged) error {
	l.write.Batches = append(l.write.Batches, aged)
	return l.grew(len(aged.Batch.Raw))
}

func (l *loader) grew(bytes int) error {
	if l.bytes += bytes; l.bytes < 2<<20 && l.write.entries() < maxGroupEntries {
		return nil
	}
	return l.flush()
}

func (l *loader) flush() error {
	write := l.write
	l.write, l.bytes = Write{}, 0
	return l.store.Commit(write)
}
