package replication

import (
	"context"
	"time"

	"github.com/peerd-net/peerd/internal/directory"
	"github.com/peerd-net/peerd/internal/feed"
	"github.com/peerd-net/peerd/internal/store"
)

const (
	// pushGrace is how long the tail of a feed is left to its publisher's pushes.
	pushGrace = time.Second
	// catchUpTurn is how long one topic may keep a worker while others wait.
	catchUpTurn = time.Second
)

// shortfall is what a keeper lacks of what the other members have.
type shortfall struct {
	missing map[feed.ID]feed.Ranges
	// learn is feeds whose header or expiry would be forgotten with the other members.
	learn []feed.Holding
	// inFlight reports messages that a push should bring at any moment.
	inFlight bool
}

// catchUp fetches what the keeper lacks, and makes a joiner active once that is nothing.
func (r *Replicator) catchUp(ctx context.Context, t *replica, topic *directory.Topic) time.Duration {
	answered := r.allAnswered(t)
	lack := t.shortfall(topic.Purged)
	complete, err := r.fetchShortfall(ctx, t, lack)
	t.mu.Lock()
	t.caughtUp = answered && complete
	t.stranded = false
	t.mu.Unlock()
	switch {
	case err != nil:
		r.Logger.Debug("catch-up failed; will retry", "topic", t.name, "error", err)
		return retryDelay
	case !complete:
		return 0
	case !answered:
		return retryDelay
	case topic.State(r.self) == directory.Joining:
		r.become(topic, directory.Active, "synced", "holds everything that the other reachable members have")
	}
	if lack.inFlight {
		return pushGrace
	}
	return never
}

// allAnswered reports whether every watched member has said what it holds, or is offline.
func (r *Replicator) allAnswered(t *replica) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return r.allAnsweredLocked(t)
}

func (r *Replicator) allAnsweredLocked(t *replica) bool {
	for _, src := range t.watching {
		if !src.answered && !r.Overlay.Offline(src.peer) {
			return false
		}
	}
	return true
}

func (t *replica) shortfall(purged map[feed.ID]uint64) shortfall {
	t.mu.Lock()
	defer t.mu.Unlock()
	lack := shortfall{missing: map[feed.ID]feed.Ranges{}}
	for id, f := range t.feeds {
		var elsewhere feed.Ranges
		for _, h := range f.remote {
			elsewhere = elsewhere.Union(h.held)
		}
		missing := elsewhere.Subtract(f.local.Held).Subtract(f.local.Expired).Subtract(feed.Span(1, purged[id]))
		if last := f.local.Held.Last(); missing.Last() > last && time.Since(f.pushedAt) < pushGrace {
			missing, lack.inFlight = missing.Intersect(feed.Span(1, last)), true
		}
		if len(missing) > 0 {
			lack.missing[id] = missing
		}
		extent := f.extent()
		removed := extent.Expired.Subtract(extent.Available).Union(feed.Span(1, purged[id]))
		lapsed := min(removed.RunEnd(1), extent.Expired.Last())
		if f.local == nothingHeld && len(missing) == 0 && len(f.remote) > 0 || lapsed > max(f.local.Lapsed, f.local.Expired.Union(feed.Span(1, purged[id])).RunEnd(1)) {
			lack.learn = append(lack.learn, feed.Holding{Header: f.header, ID: id, Lapsed: lapsed})
		}
	}
	return lack
}

// fetchShortfall works through the shortfall for one turn. A feed that fails does not hold up the rest.
func (r *Replicator) fetchShortfall(ctx context.Context, t *replica, lack shortfall) (complete bool, failure error) {
	const learnPerWrite = 1000
	for learn := lack.learn; len(learn) > 0 && failure == nil; learn = learn[min(len(learn), learnPerWrite):] {
		failure = r.Store.Commit(store.Write{Learn: learn[:min(len(learn), learnPerWrite)]})
	}
	turnEnds := time.Now().Add(catchUpTurn)
	for id, missing := range lack.missing {
		for len(missing) > 0 {
			if time.Now().After(turnEnds) {
				return false, failure
			}
			last, err := r.copyRun(ctx, t, id, missing[0])
			if err != nil {
				failure = err
				break
			}
			missing = missing.Subtract(feed.Span(1, last))
		}
	}
	return failure == nil, failure
}

// copyRun fetches and stores the beginning of want, and returns how far it got.
func (r *Replicator) copyRun(ctx context.Context, t *replica, id feed.ID, want feed.Range) (uint64, error) {
	if r.Store.Usage().Free <= 0 {
		return 0, store.ErrFull
	}
	batches, err := r.fetch(ctx, t, id, want, fetchBytes)
	if err != nil {
		return 0, err
	}
	if err := r.Store.Commit(store.Write{Batches: batches}); err != nil {
		return 0, err
	}
	for _, stored := range batches {
		r.repairBytes.Add(float64(len(stored.Batch.Raw)))
	}
	return batches[len(batches)-1].Batch.Last, nil
}

// retain applies the topic's limits. What this peer published stays until the other keepers have it.
func (r *Replicator) retain(t *replica, topic *directory.Topic) time.Duration {
	settings := topic.Settings
	if settings.MaxAge == 0 && settings.MaxBytes == 0 {
		return never
	}
	others := r.presentKeepers(topic)
	limits := store.Retention{MaxAge: settings.MaxAge, MaxBytes: settings.MaxBytes, Spare: map[feed.ID]feed.Ranges{}}
	t.mu.Lock()
	for id, f := range t.feeds {
		if len(f.local.Held) > 0 && f.header.Publisher() == r.self {
			if unsent := f.local.Held.Subtract(coveredBy(f.handledBy(others), len(others))); len(unsent) > 0 {
				limits.Spare[id] = unsent
			}
		}
	}
	t.mu.Unlock()
	if err := r.Store.Expire(t.name, limits); err != nil {
		r.Logger.Debug("retention failed; will retry", "topic", t.name, "error", err)
		return retryDelay
	}
	switch {
	case len(limits.Spare) > 0:
		return retryDelay
	case settings.MaxAge > 0 && t.holdsAny():
		return min(max(settings.MaxAge/20, settleDelay), time.Minute)
	}
	return never
}
