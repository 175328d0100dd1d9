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

// rescueEvery spaces the questions of a live reader, whose gossip is always a
// little ahead of what the keepers have said that they hold.
const rescueEvery = 3 * time.Second

// rescue stores the batches that this peer has only in memory and that no keeper
// has, as after their publisher was destroyed. They are then handed over like any
// others. Left in the cache, they would be served by this peer alone.
func (r *Replicator) rescue(ctx context.Context, t *replica, topic *directory.Topic) time.Duration {
	suspects := t.orphans(topic.Purged)
	keepers := slices.DeleteFunc(topic.Keepers(), func(id peer.ID) bool { return id == r.self })
	// An absent keeper may have them. Its return or replacement brings the next look.
	if len(suspects) == 0 || len(topic.Keepers()) == 0 || slices.ContainsFunc(keepers, r.Overlay.Offline) || !t.watches(keepers) {
		return never
	}
	if wait := rescueEvery - time.Since(t.duty.rescuedAt); wait > 0 {
		return wait
	}
	t.duty.rescuedAt = time.Now()
	ctx, cancel := context.WithTimeout(ctx, confirmTimeout)
	defer cancel()
	if len(r.sync(ctx, keepers)) < len(keepers) || !r.allAnswered(t) {
		return rescueEvery
	}
	var write store.Write
	for b := range t.orphans(r.Directory.Topic(t.name).Purged) {
		if suspects[b] {
			write.Batches = append(write.Batches, store.Aged{Batch: b})
		}
	}
	if len(write.Batches) > 0 && r.Store.Commit(write) != nil {
		return stuckRetry
	}
	return rescueEvery
}

func (t *replica) watches(peers []peer.ID) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return !slices.ContainsFunc(peers, func(id peer.ID) bool { return t.source(id) == nil })
}

// orphans returns the readable cached batches that are on no disk that this peer
// hears of, and have neither expired nor been purged.
func (t *replica) orphans(purged map[feed.ID]uint64) map[*feed.Batch]bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	orphans := map[*feed.Batch]bool{}
	for id, f := range t.feeds {
		if len(f.loose) == 0 {
			continue
		}
		rest := f.loose.Subtract(f.local.Held).Subtract(f.extent().Expired).Subtract(feed.Span(1, purged[id]))
		for _, h := range f.remote {
			rest = rest.Subtract(h.held)
		}
		for _, run := range rest {
			for _, b := range f.cached[f.cachedIndex(run.First):] {
				if b.Last > run.Last {
					break
				}
				orphans[b] = true
			}
		}
	}
	return orphans
}
