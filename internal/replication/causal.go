package replication

import (
	"context"
	"time"

	"github.com/peerd-net/peerd/internal/directory"
	"github.com/peerd-net/peerd/internal/feed"
	"github.com/peerd-net/peerd/internal/store"
)

// Past is what a new batch has to follow.
type Past struct {
	// Clock is the highest Lamport clock heard of in the topic.
	Clock uint64
	// Deps is what changed in this peer's vector clock since the version asked for.
	Deps    []feed.Point
	Version uint64
}

// Past returns what this peer may have delivered of a topic since version. Feeds
// that a later one implies, and what is purged, are left out, as is own.
func (r *Replicator) Past(topic *directory.Topic, own feed.Header, ownID feed.ID, version uint64) Past {
	t := r.replica(topic.Name)
	t.mu.Lock()
	defer t.mu.Unlock()
	past := Past{Clock: t.clock, Version: t.version}
	var implied map[feed.ID]uint64
	if version == 0 {
		implied = map[feed.ID]uint64{own.Previous: own.PreviousLast}
		for id, f := range t.feeds {
			if f.seen > topic.Purged[id] {
				implied[f.header.Previous] = max(implied[f.header.Previous], f.header.PreviousLast)
			}
		}
	}
	for f := range t.changedSince(version) {
		if f.id != ownID && f.seenChanged > version && f.seen > max(implied[f.id], topic.Purged[f.id]) {
			past.Deps = append(past.Deps, feed.Point{Feed: f.id, Seq: f.seen})
		}
	}
	return past
}

// LatestFeed finds the feed that a new one by key succeeds. last is 0 if there is none.
func (r *Replicator) LatestFeed(topic string, key [32]byte) (id feed.ID, generation, last uint64) {
	t := r.replica(topic)
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, f := range t.feeds {
		if f.header.Key == key && f.high > 0 && f.header.Generation >= generation {
			id, generation, last = f.id, f.header.Generation, f.high
		}
	}
	return id, generation, last
}

// Informed reports whether this peer hears of what others publish to the topic.
func (r *Replicator) Informed(topic string) bool {
	t := r.replica(topic)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.wantedAt = time.Now()
	return len(t.watching) > 0
}

// Inform learns the topic's clock from its members, so that a batch published
// now sorts after those that exist, although it does not depend on them.
func (r *Replicator) Inform(ctx context.Context, topic string) {
	view := r.Open(topic, false, func() {})
	defer view.Close()
	r.Refresh(ctx, []*View{view})
}

// witness makes consecutive batches that are not stored here readable. It first
// syncs this peer's vector clock, so that what it publishes follows what it
// delivered even across a crash.
func (r *Replicator) witness(t *replica, batches []*feed.Batch, done func()) {
	last := batches[len(batches)-1]
	t.mu.Lock()
	f := t.feed(last.Feed, &last.Header)
	seen := f.seen >= last.Last
	t.mu.Unlock()
	for _, b := range batches {
		r.remember(t, b, true)
	}
	if seen {
		done()
		return
	}
	r.Store.Submit(store.Write{Witness: []*feed.Batch{last}}, func(error) {
		t.mu.Lock()
		t.touch(f)
		t.see(f, last.Last, last.Clock)
		t.mu.Unlock()
		done()
	})
}

// Witness returns once what this peer publishes will follow the consecutive
// batches, which only other peers store.
func (r *Replicator) Witness(batches ...*feed.Batch) {
	done := make(chan struct{})
	r.witness(r.replica(batches[0].Topic), batches, func() { close(done) })
	<-done
}
