package store

import (
	"context"
	"errors"
	"time"

	"github.com/peerd-net/peerd/internal/feed"
	"github.com/peerd-net/peerd/internal/store/kv"
)

const (
	// scrubFeedPause keeps a pass over many small topics to about 1% of a core.
	scrubFeedPause  = 3 * time.Millisecond
	firstScrubDelay = time.Second
	// A scrub reads in pieces, at most this fast and for at most a tenth of the time.
	scrubPieceBytes     = 1 << 20
	scrubBytesPerSecond = 32 << 20
	// The rest between passes is 200 times a pass, within these bounds.
	shortestScrubRest = 15 * time.Second
	longestScrubRest  = 24 * time.Hour
)

func (s *Store) scrubLoop(ctx context.Context) error {
	for rest := firstScrubDelay; pause(ctx, rest) == nil; {
		started := time.Now()
		if err := ignoreFull(s.scrub(ctx)); err != nil && ctx.Err() == nil {
			s.log.Warn("the scrub stopped early", "cause", err)
		}
		rest = min(max(200*time.Since(started), shortestScrubRest), longestScrubRest)
	}
	return nil
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err()
}

// scrub reads everything once. Reading is what reports and removes damage.
func (s *Store) scrub(ctx context.Context) error {
	if err := s.view((*kv.DB).CheckTables); errors.Is(err, ErrDamaged) {
		s.indexSuspect.Store(true)
		// Let the rebuild go first, or intact batches would be reported lost.
		if err := pause(ctx, 2*maintenanceInterval); err != nil {
			return err
		}
	}
	var owed time.Duration
	for _, state := range s.feeds.all() {
		owed += scrubFeedPause
		for next := state.Held.Next(1); next != 0; {
			started := time.Now()
			batches, err := s.Read(state.ID, next, feed.MaxSequence, scrubPieceBytes)
			if err != nil {
				return err
			}
			bytes := (&Write{Batches: batches}).batchBytes()
			s.metrics.scrubbed.Add(float64(bytes))
			if owed += max(9*time.Since(started), time.Duration(bytes)*time.Second/scrubBytesPerSecond); owed > 20*time.Millisecond {
				if err := pause(ctx, owed); err != nil {
					return err
				}
				owed = 0
			}
			if len(batches) > 0 {
				next = batches[len(batches)-1].Batch.Last
			}
			if next = s.feeds.get(state.ID).Held.Next(next + 1); next > state.High {
				break // Written since the pass began.
			}
		}
	}
	if err := errors.Join(s.scanEntries(kv.Latest, []byte{holdingKind}, func(kv.Entry) error { return ctx.Err() }), s.sweepRecords(ctx)); err != nil {
		return err
	}
	s.metrics.scrubs.Inc()
	return nil
}

// sweepRecords reads all records, and deletes those whose time is up.
func (s *Store) sweepRecords(ctx context.Context) error {
	now := s.clock.now()
	var lapsed [][]byte
	sweep := func() error {
		c := s.newChange()
		for _, key := range lapsed {
			value, found, _ := s.db.Get(key)
			if _, renewed := recordValue(value, now); found && !renewed {
				c.records = append(c.records, kv.Entry{Key: key})
				c.garbage += int64(len(key) + len(value))
			}
		}
		lapsed = nil
		return c.commit()
	}
	err := s.scanEntries(kv.Latest, []byte{recordKind}, func(e kv.Entry) error {
		if _, alive := recordValue(e.Value, now); !alive {
			if lapsed = append(lapsed, e.Key); len(lapsed) == maxGroupEntries {
				return s.update(sweep)
			}
		}
		return ctx.Err()
	})
	if err != nil || len(lapsed) == 0 {
		return err
	}
	return s.update(sweep)
}
