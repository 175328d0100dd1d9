package store

import (
	"context"
	"errors"

	"github.com/peerd-net/peerd/internal/feed"
	"github.com/peerd-net/peerd/internal/store/kv"
)

// survey is what the index says is in use.
type survey struct {
	files      []kv.LogFile
	liveBytes  map[uint32]int64 // By value log file.
	indexBytes int64
}

// survey walks all keys. It fails on a damaged index, which would make live
// files look dead.
func (m *maintainer) survey(ctx context.Context) (survey, error) {
	found := survey{liveBytes: map[uint32]int64{}}
	// Files are listed first: what is live in a sealed file can only shrink.
	err := m.update(func() error {
		if m.db.Pinned() {
			return errPinned
		}
		found.files = m.db.LogFiles()
		return nil
	})
	if err != nil {
		return found, err
	}
	before := m.feeds.all()
	indexed := map[feed.ID]feed.Ranges{}
	var unclaimed []batchKey
	err = m.db.Walk(kv.Latest, nil, nil, func(item kv.Item) bool {
		file, size := item.Logged()
		found.liveBytes[file] += size
		found.indexBytes += item.IndexBytes()
		if key, ok := parseBatchKey(item.Key); ok {
			indexed[key.feed] = extend(indexed[key.feed], key)
			if len(unclaimed) < dropsPerCommit && !m.claims(key) {
				unclaimed = append(unclaimed, key)
			}
		}
		return ctx.Err() == nil
	})
	if err = errors.Join(err, ctx.Err()); err != nil {
		return found, err
	}
	if err := m.db.CheckTables(); err != nil {
		return found, err
	}
	for _, state := range before {
		if seq := state.Held.Intersect(m.feeds.get(state.ID).Held).Subtract(indexed[state.ID]).Next(1); seq != 0 {
			_, err := m.Read(state.ID, seq, seq, 0) // Disowns it, unless it was dropped and stored again.
			return found, errors.Join(errMissing, err)
		}
	}
	return found, ignoreFull(m.deleteUnclaimed(unclaimed))
}

// extend adds a batch to a private set, in place if it continues the last range.
func extend(r feed.Ranges, key batchKey) feed.Ranges {
	switch {
	case len(r) > 0 && key.first == r.Last()+1:
		r[len(r)-1].Last = key.last
		return r
	case key.first > r.Last():
		return append(r, feed.Range{First: key.first, Last: key.last})
	}
	return r.Union(key.ranges())
}

func (s *Store) claims(key batchKey) bool {
	state := s.feeds.get(key.feed)
	return state != nil && state.Held.RunEnd(key.first) >= key.last
}

// deleteUnclaimed removes the batches that an interrupted commit left behind.
func (s *Store) deleteUnclaimed(keys []batchKey) error {
	if len(keys) == 0 {
		return nil
	}
	return s.update(func() error {
		c := s.newChange()
		for _, key := range keys {
			// A commit or a drop may have been under way during the walk.
			if _, present, _ := s.db.Get(key.encode()); present && !s.claims(key) {
				c.deleteKey(key)
			}
		}
		return c.commit()
	})
}
