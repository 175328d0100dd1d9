package store

import (
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/peerd-net/peerd/internal/store/kv"
	"github.com/peerd-net/peerd/internal/wire"
)

// longestDowntime is the longest stop that is believed. A longer one is taken
// for a wrong wall clock, which must not expire everything.
const longestDowntime = 366 * 24 * time.Hour

var clockKey = []byte{clockKind}

// clock measures ages. It runs on monotonic time, and asks the wall clock only
// how long the peer was stopped.
type clock struct {
	mu      sync.Mutex
	base    instant
	started time.Time
	saved   *wire.StoredClock
}

// resume continues from a saved reading, which may be missing. A running clock runs on.
func (c *clock) resume(saved []byte, now time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.started.IsZero() {
		return
	}
	c.started, c.base = now, instant(now.UnixMicro())
	var last wire.StoredClock
	if len(saved) > 0 && proto.Unmarshal(saved, &last) == nil {
		c.base = instant(last.StoreTime)
		if down := now.UnixMicro() - last.WallTime; down > 0 && down <= longestDowntime.Microseconds() {
			c.base += instant(down)
		}
	}
}

func (c *clock) now() instant {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.base.add(time.Since(c.started))
}

// saveClock stores a reading if the wall clock has jumped or the last is an hour old.
func (s *Store) saveClock(force bool) error {
	reading := &wire.StoredClock{StoreTime: int64(s.clock.now()), WallTime: time.Now().UnixMicro()}
	if last := s.clock.saved; last != nil && !force {
		elapsed := instant(reading.StoreTime).since(instant(last.StoreTime))
		jump := reading.WallTime - last.WallTime - elapsed.Microseconds()
		if elapsed < time.Hour && max(jump, -jump) < time.Second.Microseconds() {
			return nil
		}
	}
	if err := s.db.Apply([]kv.Entry{{Key: clockKey, Value: wire.Marshal(reading)}}, kv.Synced); err != nil {
		return err
	}
	s.clock.saved = reading
	return nil
}

// reset makes a scratch store continue the time of the one that it replaces.
func (c *clock) reset(saved []byte) {
	c.started = time.Time{}
	c.resume(saved, time.Now())
}
