package store

import (
	"context"
	"errors"
	"time"

	"github.com/peerd-net/peerd/internal/store/kv"
)

// Writes share a commit up to these bounds, which keep it atomic and brief.
const (
	maxGroupEntries = 1024
	maxGroupBytes   = 8 << 20
)

func (s *Store) commitLoop(ctx context.Context) error {
	defer context.AfterFunc(ctx, s.queue.close)()
	var failure error
	for s.queue.await() {
		if failure = s.commitQueued(); failure != nil {
			s.queue.close()
		}
	}
	return failure
}

// commitQueued commits all that waits. It returns an error only if the store
// can never write again.
func (s *Store) commitQueued() error {
	s.writing.Lock()
	defer s.writing.Unlock()
	writes := s.queue.take()
	if s.db == nil {
		finishAll(writes, ErrClosed)
		return ErrClosed
	}
	for len(writes) > 0 {
		n := groupSize(writes)
		s.commitGroup(writes[:n])
		writes = writes[n:]
	}
	return s.db.Failure()
}

func groupSize(writes []pending) int {
	entries, bytes := 0, int64(0)
	for i := range writes {
		entries, bytes = entries+writes[i].entries(), bytes+writes[i].batchBytes()
		if i > 0 && (entries > maxGroupEntries || bytes > maxGroupBytes) {
			return i
		}
	}
	return len(writes)
}

// commitGroup commits writes together or, if one of them is refused, singly.
func (s *Store) commitGroup(writes []pending) {
	err := s.applyWrites(writes)
	if errors.Is(err, ErrFull) {
		s.noteWitnessed(writes)
	}
	if err == nil || len(writes) == 1 || s.db.Failure() != nil {
		finishAll(writes, err)
		return
	}
	for i := range writes {
		s.commitGroup(writes[i : i+1])
	}
}

func finishAll(writes []pending, err error) {
	for i := range writes {
		writes[i].finish(err)
	}
}

// applyWrites can be repeated after an error, since every step is idempotent.
func (s *Store) applyWrites(writes []pending) error {
	c := s.newChange()
	for i := range writes {
		w := &writes[i]
		if err := c.stage(&w.Write); err != nil {
			return err
		}
		// Only batches can be replayed from the value log.
		onlyBatches := len(w.Batches) > 0 && len(w.Batches) == w.entries()
		unawaitedDrops := w.done == nil && len(w.Drops) > 0 && len(w.Batches)+len(w.Drops) == w.entries()
		c.replayable = (i == 0 || c.replayable) && (onlyBatches || unawaitedDrops)
	}
	return c.commit()
}

// commit makes the change durable and visible, and leaves it empty for reuse.
func (c *change) commit() error {
	s := c.store
	if c.unreserved > 0 {
		reservation, err := s.Reserve(c.unreserved)
		if err != nil {
			return err
		}
		defer reservation.Release()
	}
	durability := kv.Synced
	if c.replayable {
		durability = kv.Replayable
	}
	entries, states := c.entries()
	started := time.Now()
	if err := s.db.Apply(entries, durability); err != nil {
		if errors.Is(err, ErrFull) {
			return s.diskFull()
		}
		return err
	}
	if len(entries) > 0 {
		s.metrics.commits.Observe(time.Since(started).Seconds())
		s.space.account(entries, c.garbage)
	}
	s.publish(states)
	*c = *s.newChange()
	return nil
}
