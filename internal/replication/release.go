package replication

import (
	"context"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peerd-net/peerd/internal/directory"
	"github.com/peerd-net/peerd/internal/feed"
	"github.com/peerd-net/peerd/internal/store"
)

const (
	// releaseEvery spaces the rounds of a peer that keeps publishing.
	releaseEvery = time.Second
	// stuckRetry spaces the rounds while keepers are away. Their return starts one at once.
	stuckRetry     = 10 * time.Second
	confirmTimeout = 2 * time.Second
)

// releasable is the part of held that at least needed keepers confirmed.
func releasable(held feed.Ranges, confirmed []feed.Ranges, needed int) feed.Ranges {
	return held.Intersect(coveredBy(confirmed, max(needed, 1)))
}

// coveredBy is the sequences that are in at least n of the sets.
func coveredBy(sets []feed.Ranges, n int) feed.Ranges {
	atLeast := make([]feed.Ranges, n+1)
	atLeast[0] = feed.Span(1, feed.MaxSequence)
	for _, set := range sets {
		for k := n; k > 0; k-- {
			atLeast[k] = atLeast[k].Union(atLeast[k-1].Intersect(set))
		}
	}
	return atLeast[n]
}

// handledBy lists what each of the peers holds of the feed or expired from it.
func (f *feedState) handledBy(peers []peer.ID) []feed.Ranges {
	var sets []feed.Ranges
	for _, h := range f.remote {
		if slices.Contains(peers, h.peer) {
			sets = append(sets, h.handled())
		}
	}
	return sets
}

// strand notes that a keeper missed a push.
func (r *Replicator) strand(topic string) {
	t := r.replica(topic)
	t.mu.Lock()
	first := !t.stranded
	t.stranded = true
	t.mu.Unlock()
	if first && r.Directory.Topic(topic).State(r.self) == directory.Gone {
		r.duties.schedule(t, 0)
	}
}

// handOver is the duty of every peer that holds data of a topic that it does not
// keep. It drops what the keepers confirm. While anything else is left it is
// listed in the directory, so that keepers fetch from it and readers find it.
func (r *Replicator) handOver(ctx context.Context, t *replica, topic *directory.Topic) time.Duration {
	state := topic.State(r.self)
	if !t.holdsAny() {
		r.bowOut(topic)
		return never
	}
	if !topic.Exists {
		r.place(t) // Messages that a deletion had not seen survive it.
		return retryDelay
	}
	t.mu.Lock()
	stranded := t.stranded
	t.mu.Unlock()
	unlisted := state == directory.Gone || state == directory.Away
	if unlisted && (stranded || r.onlineKeepers(topic) == 0) {
		r.become(topic, directory.Holding, "", "")
		return retryDelay
	}
	if wait := releaseEvery - time.Since(t.duty.releasedAt); wait > 0 && state != directory.Leaving {
		return wait
	}
	t.duty.releasedAt = time.Now()
	left, overdue := r.release(ctx, t, topic)
	switch {
	case !left:
		r.bowOut(topic)
		return never
	case overdue && unlisted:
		r.become(topic, directory.Holding, "", "")
	case overdue && r.onlineKeepers(topic) < len(topic.Keepers()):
		return stuckRetry
	}
	return releaseEvery
}

func (r *Replicator) bowOut(topic *directory.Topic) {
	switch topic.State(r.self) {
	case directory.Gone:
	case directory.Leaving:
		r.become(topic, directory.Gone, "dropped", "the other keepers confirmed everything that it held")
	default:
		r.become(topic, directory.Gone, "", "")
	}
}

// release drops what the keepers freshly confirm. It reports whether any of what
// was held at its start is left, and whether some was left by the last round too.
func (r *Replicator) release(ctx context.Context, t *replica, topic *directory.Topic) (left, overdue bool) {
	// From here on this peer confirms nothing to others. It asks only afterwards, so
	// two peers can never both drop a copy on each other's word.
	held := t.beginRelease()
	defer t.endRelease()
	if topic.State(r.self) == directory.Leaving && r.Directory.Flush(ctx) != nil {
		return true, false
	}
	needed := min(len(r.presentKeepers(topic)), topic.Settings.Replicas)
	if needed < topic.Settings.Replicas && r.Placer.Unfilled(topic) {
		needed = topic.Settings.Replicas
	}
	ctx, cancel := context.WithTimeout(ctx, confirmTimeout)
	defer cancel()
	drops := t.confirmedDrops(held, r.sync(ctx, topic.Keepers()), needed)
	if len(drops) > 0 && r.Directory.Topic(t.name).Digest == topic.Digest && r.Store.Commit(store.Write{Drops: drops}) == nil {
		for _, drop := range drops {
			held[drop.Feed] = held[drop.Feed].Subtract(drop.Ranges)
		}
	}
	for id, rest := range held {
		left = left || len(rest) > 0
		overdue = overdue || len(rest.Intersect(t.duty.heldBefore[id])) > 0
	}
	if t.duty.heldBefore = held; !left {
		t.duty.heldBefore = nil
	}
	return left, overdue
}

func (t *replica) beginRelease() map[feed.ID]feed.Ranges {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.releasing, t.stranded, t.wantedAt = true, false, time.Now()
	for _, n := range t.notifiers {
		n.changed(t, false)
	}
	held := map[feed.ID]feed.Ranges{}
	for id, f := range t.feeds {
		if len(f.local.Held) > 0 {
			held[id] = f.local.Held
		}
	}
	return held
}

func (t *replica) endRelease() {
	t.mu.Lock()
	t.releasing = false
	t.mu.Unlock()
	t.announce()
}

func (t *replica) confirmedDrops(held map[feed.ID]feed.Ranges, fresh []peer.ID, needed int) []store.Drop {
	t.mu.Lock()
	defer t.mu.Unlock()
	confirming := slices.DeleteFunc(fresh, func(id peer.ID) bool {
		src := t.source(id)
		return src == nil || !src.confirms
	})
	var drops []store.Drop
	for id, ranges := range held {
		if safe := releasable(ranges, t.feeds[id].handledBy(confirming), needed); len(safe) > 0 {
			drops = append(drops, store.Drop{Feed: id, Ranges: safe})
		}
	}
	return drops
}
