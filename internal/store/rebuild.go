package store

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/peerd-net/peerd/internal/feed"
	"github.com/peerd-net/peerd/internal/store/kv"
)

// rebuild replaces the closed, damaged database by one with all that verifies in
// it. The old one moves only when the new one is complete, and is never deleted.
func (s *Store) rebuild(cause error) error {
	s.reportDamage(damagedDatabase, "the database is damaged; rebuilding it from what still verifies", "cause", cause)
	fresh, err := openScratch(s.cfg.Dir, rebuildName, s.log)
	if err != nil {
		return fmt.Errorf("%w, and a new database cannot be made: %w", cause, err)
	}
	salvageErr := salvage(s.dbDir, fresh, s.unindexed)
	clear(s.unindexed)
	if err := errors.Join(ignoreFull(salvageErr), fresh.Close()); err != nil {
		return fmt.Errorf("%w, and salvaging failed: %w", cause, err)
	}
	aside, err := setAside(s.dbDir)
	if err != nil {
		return err
	}
	s.log.Error("set the damaged database aside; what is missing will be fetched from other peers; delete it once they have caught up",
		"aside", aside, "salvaged_bytes", fresh.feeds.storedBytes(), "out_of_space", salvageErr != nil)
	if err := s.finishRebuild(); err != nil {
		return err
	}
	return s.openDatabase()
}

// finishRebuild puts a rebuilt database in place, or removes an unfinished one.
func (s *Store) finishRebuild() error {
	rebuilt := filepath.Join(s.cfg.Dir, rebuildName)
	if !exists(rebuilt) || exists(s.dbDir) {
		return os.RemoveAll(rebuilt)
	}
	return renameDurably(rebuilt, s.dbDir)
}

// setAside renames a file or directory to NAME.damaged-N.
func setAside(path string) (string, error) {
	for n := 1; ; n++ {
		aside := fmt.Sprintf("%s.damaged-%d", path, n)
		if _, err := os.Lstat(aside); errors.Is(err, fs.ErrNotExist) {
			return aside, renameDurably(path, aside)
		} else if err != nil {
			return "", err
		}
	}
}

// salvage copies the newest intact version of each holding and record, then the
// batches. The holdings say which of those were dropped on purpose.
func salvage(dir string, into *Store, unindexed map[feed.ID]feed.Ranges) error {
	newest := map[string]kv.Found{}
	err := kv.Salvage(dir, func(found kv.Found) error {
		if found.Key[0] != batchKind && found.Version >= newest[string(found.Key)].Version {
			found.Key, found.Value = bytes.Clone(found.Key), bytes.Clone(found.Value)
			newest[string(found.Key)] = found
		}
		return nil
	})
	if err != nil {
		return err
	}
	into.clock.reset(newest[string(clockKey)].Value)
	type datedHolding struct {
		held    feed.Ranges
		version uint64
	}
	holdings := map[feed.ID]datedHolding{}
	loader := loader{store: into}
	var records []kv.Entry
	for _, found := range newest {
		if found.Key[0] == recordKind && found.Value != nil {
			records = append(records, found.Entry)
		} else if found.Key[0] == holdingKind {
			if state, err := parseFeedState(found.Value); err == nil {
				holdings[state.ID] = datedHolding{state.Held.Union(unindexed[state.ID]), found.Version}
				loader.write.adopt = append(loader.write.adopt, state.Holding)
			}
		}
	}
	if err := errors.Join(into.db.Apply(records, kv.Synced), loader.flush()); err != nil {
		return err
	}
	err = kv.Salvage(dir, func(found kv.Found) error {
		key, ok := parseBatchKey(found.Key)
		if known := holdings[key.feed]; !ok || found.Value == nil || known.version > found.Version && !known.held.Covers(key.ranges()) {
			return nil
		}
		// Past damage, a search can land inside a payload that imitates an entry.
		batch, err := key.parse(bytes.Clone(found.Value))
		if err != nil || batch.Verify() != nil {
			return nil
		}
		return loader.add(Aged{batch, into.clock.now().since(key.storedAt)})
	})
	return errors.Join(err, loader.flush())
}
