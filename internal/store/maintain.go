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
)

// maintainer does the housekeeping. Only it reopens or rebuilds the database.
type maintainer struct {
	*Store
	// The accounts' totals at the last look, and at the last reclaiming of each kind.
	written, garbageAtCollect, garbageAtTidy int64
	// unmeasured counts the intervals during which Badger may still change the files.
	unmeasured int
	// notBefore keeps reclaiming to a small share of the time.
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
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
		}
		if err := ignoreFull(m.step(ctx)); err != nil && ctx.Err() == nil {
			return err
		}
	}
}

func (m *maintainer) step(ctx context.Context) error {
	if m.db.ReadOnly {
		if kv.FreeBytes(m.dbDir) < floorBytes(0, m.db.Headroom()) {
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
	m.space.mu.Lock()
	written, garbage, short := m.space.written, m.space.garbage, m.space.short
	m.space.short = false
	m.space.mu.Unlock()
	quiet := written-m.written <= quietBytes
	if written != m.written {
		m.written, m.unmeasured = written, 3
	}
	err := m.reclaimIfDue(ctx, garbage, quiet || short)
	if m.unmeasured > 0 {
		m.unmeasured--
		m.measureDisk()
	}
	if errors.Is(err, ErrDamaged) {
		m.indexSuspect.Store(true)
		m.notBefore = time.Now().Add(shortestScrubRest)
		return nil
	}
	if err == nil && logFileBytes(m.Usage().Disk) >= 4*m.db.LogFileBytes {
		return m.reopen()
	}
	return err
}

// reclaimIfDue waits for garbage in proportion to the store, since finding it
// takes a walk through all keys.
func (m *maintainer) reclaimIfDue(ctx context.Context, garbage int64, thorough bool) error {
	stored := m.feeds.storedBytes()
	tidy := thorough && garbage-m.garbageAtTidy >= max(512<<10, stored/32)
	collect := garbage-m.garbageAtCollect >= max(kv.MinLogFileBytes/2, stored/16)
	if !tidy && !collect || time.Now().Before(m.notBefore) {
		return nil
	}
	started := time.Now()
	m.unmeasured = 3
	err := m.reclaim(ctx, tidy)
	m.notBefore = time.Now().Add(min(4*time.Since(started), 5*time.Second))
	if errors.Is(err, errPinned) {
		return nil
	}
	if err == nil {
		if m.garbageAtCollect = garbage; tidy {
			m.garbageAtTidy = garbage
		}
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
	if u := m.Usage(); kv.FreeBytes(m.dbDir) < u.Disk+floorBytes(0, m.db.Headroom()) {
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
