package store

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/peerd-net/peerd/internal/store/kv"
	"github.com/peerd-net/peerd/internal/wake"
)

// overheadAllowance is the disk use beyond the batches that MaxBytes does not count.
const overheadAllowance = 8 << 20

// Usage is the store's size and room, in bytes.
type Usage struct {
	// Stored is the batches held, and Disk the blocks that the database occupies.
	Stored, Disk int64
	// Free is the room left for batches.
	Free int64
	// Limit is MaxBytes, or what the disk allows if that is less.
	Limit int64
}

// accounts tracks space between measurements.
type accounts struct {
	mu       sync.Mutex
	reserved int64
	// disk is the last measurement plus what was written since.
	disk int64
	// The file system, as of sampled.
	free, floor int64
	sampled     time.Time
	// written and garbage only grow, and are estimates.
	written, garbage int64
	moreGarbage      wake.Signal
	// short is set by a refusal for lack of room, and cleared by the maintainer.
	short bool
	// refusing is what was last logged.
	refusing bool
}

func (a *accounts) account(entries []kv.Entry, garbage int64) {
	var bytes int64
	for _, e := range entries {
		bytes += int64(len(e.Key) + len(e.Value))
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.disk, a.free = a.disk+bytes, a.free-bytes
	if (a.garbage+garbage)/collectBytes > a.garbage/collectBytes {
		a.moreGarbage.Raise()
	}
	a.written, a.garbage = a.written+bytes, a.garbage+garbage
}

// sample refreshes the view of the file system, which other programs share.
func (s *Store) sample(db *kv.DB) {
	const maxAge = 10 * time.Millisecond
	a := &s.space
	a.mu.Lock()
	defer a.mu.Unlock()
	if time.Since(a.sampled) < maxAge {
		return
	}
	free, total := kv.Capacity(s.dbDir)
	if db.ReadOnly {
		free = 0
	}
	a.free, a.floor, a.sampled = free, db.Floor(total), time.Now()
}

// sampleUnlessBusy never waits, so that OnChange may reserve space.
func (s *Store) sampleUnlessBusy() {
	if s.using.TryRLock() {
		defer s.using.RUnlock()
		if s.db != nil {
			s.sample(s.db)
		}
	}
}

// measureDisk replaces the estimate of disk use.
func (s *Store) measureDisk() {
	disk := kv.DiskBytes(s.dbDir)
	s.space.mu.Lock()
	defer s.space.mu.Unlock()
	s.space.disk, s.space.sampled = disk, time.Time{}
}

// usage needs the accounts locked. It also reports whether MaxBytes is the tighter bound.
func (s *Store) usage() (u Usage, byLimit bool) {
	a := &s.space
	u = Usage{Stored: s.feeds.storedBytes(), Disk: a.disk, Free: a.free - a.floor}
	u.Limit = max(u.Stored+u.Free, u.Stored)
	if s.cfg.MaxBytes > 0 {
		left := s.cfg.MaxBytes - max(u.Stored, u.Disk-overheadAllowance)
		byLimit, u.Free, u.Limit = left < u.Free, min(u.Free, left), min(u.Limit, s.cfg.MaxBytes)
	}
	u.Free = max(u.Free-a.reserved, 0)
	return u, byLimit
}

// Usage is cheap enough to call for every write.
func (s *Store) Usage() Usage {
	s.sampleUnlessBusy()
	s.space.mu.Lock()
	defer s.space.mu.Unlock()
	u, _ := s.usage()
	return u
}

// Reservation is room set aside for batches.
type Reservation struct {
	accounts *accounts
	bytes    atomic.Int64
}

// Release gives the room back. It may be called again, and on nil.
func (r *Reservation) Release() {
	if r != nil {
		r.accounts.mu.Lock()
		defer r.accounts.mu.Unlock()
		r.accounts.reserved -= r.bytes.Swap(0)
	}
}

// Reserve sets room aside for a Write, or returns ErrFull. The write can still
// fail if another program fills the disk meanwhile.
func (s *Store) Reserve(bytes int64) (*Reservation, error) {
	s.sampleUnlessBusy()
	a := &s.space
	a.mu.Lock()
	defer a.mu.Unlock()
	u, byLimit := s.usage()
	if bytes > u.Free {
		err := s.noRoom(byLimit)
		if a.short = true; !a.refusing {
			a.refusing = true
			s.log.Warn("refusing new messages", "cause", err)
		}
		return nil, err
	}
	if a.refusing && u.Free-bytes > u.Limit/20 {
		a.refusing = false
		s.log.Info("there is room for new messages again")
	}
	a.reserved += bytes
	r := &Reservation{accounts: a}
	r.bytes.Store(bytes)
	return r, nil
}

func (s *Store) noRoom(byLimit bool) error {
	if byLimit {
		return fmt.Errorf("%w: this peer has reached its --max-storage of %s; raise it, add a peer, or set max_age or max_bytes on a topic",
			ErrFull, humanize.IBytes(uint64(s.cfg.MaxBytes)))
	}
	return fmt.Errorf("%w: the disk of %s has too little free space; free some, or purge a topic", ErrFull, s.cfg.Dir)
}

// diskFull notes that the database itself has refused a write.
func (s *Store) diskFull() error {
	s.space.mu.Lock()
	defer s.space.mu.Unlock()
	s.space.short, s.space.sampled = true, time.Time{}
	return s.noRoom(false)
}
