package store

import (
	"errors"

	"github.com/peerd-net/peerd/internal/feed"
	"github.com/peerd-net/peerd/internal/store/kv"
)

// The kinds of damage, as the corruption metric labels them.
const (
	damagedBatch    = "batch"
	damagedRecord   = "record"
	damagedFile     = "file"
	damagedDatabase = "database"
)

func (s *Store) reportDamage(kind, message string, attributes ...any) {
	s.metrics.corruption.WithLabelValues(kind).Inc()
	s.log.Error(message, attributes...)
}

// disown stops claiming the unreadable batches that start at seq. It is for the writer.
func (s *Store) disown(id feed.ID, seq uint64, cause error) error {
	c := s.newChange()
	before := c.current(id)
	run := feed.Range{First: seq, Last: before.Held.RunEnd(seq)}
	if run.Last == 0 {
		return nil
	}
	// The loss ends where a batch can be read again.
	lost, accounted := run, uint64(0)
	walkErr := walkBatches(s.db, id, run, func(key batchKey, item kv.Item) bool {
		_, err := readBatch(s.db, key, item)
		if err == nil || len(c.deleted) == dropsPerCommit {
			lost.Last = key.first - 1
			return false
		}
		lost.First = min(lost.First, key.first)
		accounted += key.last - key.first + 1
		c.remove(key)
		return true
	})
	ranges := feed.Span(lost.First, lost.Last)
	if len(ranges) == 0 {
		return nil
	}
	state := c.edit(id, feed.Header{})
	state.Held, state.oldest = state.Held.Subtract(ranges), unknownAge
	if walkErr != nil || accounted < ranges.Count() {
		s.unindexed[id] = s.unindexed[id].Union(ranges)
		s.indexSuspect.Store(true)
		s.recount(state)
	}
	s.reportDamage(damagedBatch, "found damaged messages; they will be fetched again if another peer has them",
		"topic", state.Topic, "first", feed.MessageID(id, lost.First), "last", feed.MessageID(id, lost.Last), "cause", cause)
	err := c.commit()
	if err != nil {
		s.publish([]*feedState{state}) // Even if it cannot be written down, it is true.
	}
	return ignoreFull(err)
}

// recount sums up a feed's sizes from the keys that are left.
func (s *Store) recount(state *feedState) {
	state.Bytes, state.batchBytes = 0, 0
	_ = walkBatches(s.db, state.ID, feed.Range{First: 1, Last: state.High}, func(key batchKey, _ kv.Item) bool {
		if state.Held.Covers(key.ranges()) {
			state.Bytes += key.payloadBytes
			state.batchBytes += key.size
		}
		return true
	})
}

// discardDamaged deals with a key whose value could not be read. It is for the writer.
func (s *Store) discardDamaged(key []byte) error {
	_, _, cause := s.db.Get(key)
	if !errors.Is(cause, ErrDamaged) {
		return cause
	}
	replacement := kv.Entry{Key: key}
	if batch, ok := parseBatchKey(key); ok {
		if err := s.disown(batch.feed, batch.first, cause); err != nil {
			return err
		}
	} else if key[0] == holdingKind {
		replacement = s.feeds.get(feed.ID(key[1:])).entry()
		s.reportDamage(damagedRecord, "rewrote a damaged holding", "cause", cause)
	} else {
		s.reportDamage(damagedRecord, "dropped a damaged record", "cause", cause)
	}
	return ignoreFull(s.db.Apply([]kv.Entry{replacement}, kv.Synced))
}

// ignoreFull is for housekeeping that can wait until there is room.
func ignoreFull(err error) error {
	if errors.Is(err, ErrFull) {
		return nil
	}
	return err
}
