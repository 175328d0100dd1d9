package store

import (
	"context"
	"errors"
	"time"

	"github.com/peerd-net/peerd/internal/store/kv"
)

const (
	maintenanceInterval = 500 * time.Millisecond
	// quietBytes is the most that a store can write in an interval and count as idle.
	quietBytes = 32 << 10
	// Reclaiming starts at this much garbage: tidyBytes when idle or short of room.
	collectBytes = 4 << 20
	tidyBytes    = 512 << 10
	// settlingIntervals is how long after a write Badger may still be changing files.
	settlingIntervals = 4
)

// maintainer does the housekeeping. Only it reopens or rebuilds the database.
type maintainer struct {
	*Store
	// The accounts' totals at the last look, and at the last reclaiming of each kind.
	written, garbageAtCollect, garbageAtTidy int64
	// unmeasured counts the intervals for which disk use is still to be measured.
	unmeasured int
	// notBefore keeps surveys to a fifth of the time.
	notBefore time.Time
}

func (s *Store) maintainLoop(ctx context.Context) error {
	m := &maintainer{Store: s}
	// Nothing is known of the garbage that earlier runs left.
	u := s.Usage()
	m.garbageAtTidy = -max(u.Disk-u.Stored, 0)
	ticker := time.NewTicker(maintenanceInterval)
	defer ticker.Stop()
	for {
		var err error
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
			err = m.step(ctx)
		case <-s.space.moreGarbage:
			err = m.reclaimIfDue(ctx, false)
		}
		if m.db == nil || ignoreFull(err) != nil && ctx.Err() == nil {
			return err
		}
	}
}

func (m *maintainer) step(ctx context.Context) error {
	if m.db.ReadOnly {
		if kv.FreeBytes(m.dbDir) < m.db.Floor(0) {
			return nil
		}
		return m.reopen()
	}
	if m.indexSuspect.Swap(false) {
		if err := m.checkIndex(); err != nil {
			return err
		}
	}
	if err := m.update(func() error { return m.saveClock(false) }); ignoreFull(err) != nil {
		return err
	}
	if err := m.update(m.emptyNotebook); ignoreFull(err) != nil {
		return err
	}
	m.space.mu.Lock()
	written, short := m.space.written, m.space.short
	m.space.short = false
	m.space.mu.Unlock()
	quiet := written-m.written <= quietBytes
	if written != m.written {
		m.written, m.unmeasured = written, settlingIntervals
	}
	if m.unmeasured > 0 {
		m.unmeasured--
		m.measureDisk()
	}
	if logFileBytes(m.Usage().Disk) >= 4*m.db.LogFileBytes {
		return m.reopen()
	}
	return m.reclaimIfDue(ctx, quiet || short)
}

// reclaimIfDue waits for garbage in proportion to the store, since finding it
// takes a walk through all keys.
func (m *maintainer) reclaimIfDue(ctx context.Context, mayTidy bool) error {
	m.space.mu.Lock()
	garbage := m.space.garbage
	m.space.mu.Unlock()
	stored := m.feeds.storedBytes()
	tidy := mayTidy && garbage-m.garbageAtTidy >= max(tidyBytes, stored/32)
	collect := garbage-m.garbageAtCollect >= max(collectBytes, stored/16)
	if !tidy && !collect || m.db.ReadOnly || time.Now().Before(m.notBefore) {
		return nil
	}
	err := m.reclaim(ctx, tidy)
	m.unmeasured = settlingIntervals
	m.measureDisk()
	switch {
	case err == nil:
		if m.garbageAtCollect = garbage; tidy {
			m.garbageAtTidy = garbage
		}
	case errors.Is(err, errPinned):
		return nil
	case errors.Is(err, ErrDamaged) && m.db != nil:
		m.indexSuspect.Store(true)
		m.notBefore = time.Now().Add(shortestScrubRest)
		return nil
	}
	return err
}

// checkIndex rebuilds the database if its index is damaged, since the value log
// still has the batches that the index has lost. Without room for a second copy
// the store carries on with what it can find.
func (m *maintainer) checkIndex() error {
	cause := m.db.CheckTables()
	m.writing.Lock()
	if len(m.unindexed) > 0 && cause == nil {
		cause = errMissing // Compaction has swallowed the damaged table.
	}
	m.writing.Unlock()
	if !errors.Is(cause, ErrDamaged) {
		return nil
	}
	if u := m.Usage(); kv.FreeBytes(m.dbDir) < u.Disk+m.db.Floor(0) {
		m.reportDamage(damagedDatabase, "the database's index is damaged, and the disk has no room to rebuild it; free some space", "cause", cause)
		return nil
	}
	return m.exclusively(func() error {
		err := m.db.Abandon()
		m.db = nil
		if err != nil {
			return err
		}
		return m.rebuild(cause)
	})
}
