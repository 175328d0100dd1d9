package store

import (
	"errors"
	"runtime/debug"
	"time"

	"github.com/peerd-net/peerd/internal/feed"
	"github.com/peerd-net/peerd/internal/store/kv"
)

// Opening and closing need both of the store's locks, or a store not yet shared.

// logFileBytes lets files grow with the store, since each is open and mapped.
func logFileBytes(diskBytes int64) int64 {
	return min(max(diskBytes/128, kv.MinLogFileBytes), 256<<20)
}

func (s *Store) openOrRebuild() error {
	if err := s.finishRebuild(); err != nil {
		return err
	}
	err := s.openDatabase()
	if errors.Is(err, ErrDamaged) {
		err = s.rebuild(err)
	}
	return err
}

func (s *Store) openDatabase() error {
	options := kv.Options{Dir: s.dbDir, LogFileBytes: logFileBytes(kv.DiskBytes(s.dbDir)), Logger: s.log}
	err := s.openWith(options)
	if errors.Is(err, ErrFull) && kv.DiskBytes(s.dbDir) > 0 { // No room to replay.
		options.ReadOnly = true
		err = s.openWith(options)
	}
	if err != nil {
		return err
	}
	if s.db.ReadOnly {
		s.log.Warn("the disk is full: serving reads only, until space is freed", "dir", s.cfg.Dir)
	}
	s.measureDisk()
	s.sample(s.db)
	return nil
}

func (s *Store) openWith(options kv.Options) (err error) {
	if s.db, err = kv.Open(options); err != nil {
		return err
	}
	if err = s.load(); err != nil {
		err = errors.Join(err, s.db.Close())
		s.db = nil
	}
	return err
}

func (s *Store) load() error {
	saved, _, err := s.db.Get(clockKey)
	if err != nil {
		return err
	}
	s.clock.resume(saved, time.Now())
	if err := s.loadHoldings(); err != nil {
		return err
	}
	if err := s.db.Replay(s.redo); err != nil {
		return err
	}
	_, noted := s.notedChange().entries()
	s.publish(noted)
	return ignoreFull(s.saveClock(true))
}

// loadHoldings publishes whatever differs from memory, which after a rebuild
// includes feeds that are gone.
func (s *Store) loadHoldings() error {
	before := s.feeds.all()
	loaded := map[feed.ID]bool{}
	var changed []*feedState
	var damage error
	prefix := []byte{holdingKind}
	err := s.db.Walk(kv.Latest, prefix, prefix, func(item kv.Item) bool {
		var value []byte
		var state *feedState
		if value, damage = s.db.Value(item); damage == nil {
			state, damage = parseFeedState(value)
		}
		if damage != nil {
			return false
		}
		loaded[state.ID] = true
		if old := s.feeds.get(state.ID); old == nil || string(old.entry().Value) != string(value) {
			changed = append(changed, state)
		}
		return true
	})
	if err = errors.Join(err, damage); err != nil {
		return err
	}
	for _, old := range before {
		if !loaded[old.ID] && len(old.Held) > 0 {
			emptied := *old
			emptied.Held, emptied.Bytes, emptied.batchBytes = nil, 0, 0
			changed = append(changed, &emptied)
		}
	}
	s.publish(changed)
	return nil
}

// redo stores again the batches whose keys and holdings a power cut took.
func (s *Store) redo(entries []kv.Entry) error {
	c := s.newChange()
	for _, entry := range entries {
		if key, ok := parseBatchKey(entry.Key); ok {
			batch, err := key.parse(entry.Value)
			if err != nil {
				return err
			}
			c.put(batch, key.storedAt)
		}
	}
	return c.commit()
}

func (s *Store) closeDatabase() error {
	if s.db == nil {
		return nil
	}
	var err error
	if s.db.Failure() == nil {
		err = ignoreFull(s.saveClock(true))
	}
	err = errors.Join(err, s.db.Close())
	s.db = nil
	return err
}

// exclusively runs f with readers and other writers kept out.
func (s *Store) exclusively(f func() error) error {
	return s.update(func() error {
		s.using.Lock()
		defer s.using.Unlock()
		return f()
	})
}

// reopen seals the active value log file and empties the WAL. It does nothing
// during a backup, or without room.
func (s *Store) reopen() error {
	return s.exclusively(func() error {
		if s.db.Pinned() || !s.db.HasHeadroom() {
			return nil
		}
		if err := s.closeDatabase(); err != nil {
			return err
		}
		debug.FreeOSMemory() // Or the old memtable and the new would both be resident.
		return s.openOrRebuild()
	})
}
