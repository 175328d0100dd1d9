package replication

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peerd-net/peerd/internal/feed"
	"github.com/peerd-net/peerd/internal/wake"
)

const (
	spotCheckEvery = 30 * time.Second
	// spotCheckRate is the bytes a second that spot checks may fetch on average.
	spotCheckRate = 512
)

// spotCheck now and then asks a fellow keeper for a random message that it claims.
// A keeper verifies what it reads, so damage shows as a loss in its holdings, and
// one that claims on without serving is caught here.
func (r *Replicator) spotCheck(ctx context.Context) {
	for wait := spotCheckEvery; wake.Sleep(ctx, wait); {
		wait = spotCheckEvery
		t, keeper, id, seq := r.pickClaim()
		if t == nil {
			continue
		}
		batches, err := r.fetchFrom(ctx, keeper, id, feed.Range{First: seq, Last: seq}, 1)
		if len(batches) > 0 {
			wait = max(wait, time.Duration(len(batches[0].Batch.Raw)/spotCheckRate)*time.Second)
		} else if err == nil && r.stillClaims(ctx, t, keeper, id, seq) {
			r.defaulted(t, keeper)
		}
	}
}

func (r *Replicator) pickClaim() (t *replica, keeper peer.ID, id feed.ID, seq uint64) {
	const tries = 8
	all := r.allReplicas()
	for range min(tries, len(all)) {
		t = all[rand.N(len(all))]
		if !r.Directory.Topic(t.name).State(r.self).Keeps() {
			continue
		}
		if keeper, id, seq = t.randomClaim(); seq > 0 {
			return t, keeper, id, seq
		}
	}
	return nil, "", feed.ID{}, 0
}

func (t *replica) randomClaim() (keeper peer.ID, id feed.ID, seq uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, f := range t.feeds {
		if len(f.remote) == 0 {
			continue
		}
		if h := f.remote[rand.N(len(f.remote))]; len(h.held) > 0 && t.source(h.peer).confirms {
			run := h.held[rand.N(len(h.held))]
			return h.peer, f.id, run.First + rand.N(run.Last-run.First+1)
		}
	}
	return "", feed.ID{}, 0
}

func (r *Replicator) stillClaims(ctx context.Context, t *replica, keeper peer.ID, id feed.ID, seq uint64) bool {
	ctx, cancel := context.WithTimeout(ctx, confirmTimeout)
	defer cancel()
	if len(r.sync(ctx, []peer.ID{keeper})) == 0 {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	h := t.feeds[id].remoteOf(keeper)
	return h != nil && h.held.Contains(seq)
}

func (r *Replicator) defaulted(t *replica, keeper peer.ID) {
	r.Logger.Warn("a keeper no longer serves messages that it had acknowledged; check its disk", "topic", t.name, "peer", keeper)
	r.Defaulted(keeper)
}
