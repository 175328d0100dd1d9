package replication

import (
	"bytes"
	"context"
	"crypto/hmac"
	cryptorand "crypto/rand"
	"crypto/sha256"
	"math/rand/v2"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peerd-net/peerd/internal/feed"
	"github.com/peerd-net/peerd/internal/wake"
	"github.com/peerd-net/peerd/internal/wire"
)

const (
	spotCheckEvery    = 30 * time.Second
	maxSpotCheckBytes = 256
)

// A claim is a keeper's word that it holds one message.
type claim struct {
	topic  *replica
	keeper peer.ID
	feed   feed.ID
	seq    uint64
}

// keepSpotChecking now and then tests a random claim of a fellow keeper. A keeper
// verifies what it reads, so damage shows as a loss in its holdings, and one that
// claims on without the data is caught here.
func (r *Replicator) keepSpotChecking(ctx context.Context) {
	for wake.Sleep(ctx, spotCheckEvery) {
		if c, ok := r.pickClaim(); ok && r.disproved(ctx, c) && r.stillStands(ctx, c) {
			r.defaulted(c.topic, c.keeper)
		}
	}
}

// disproved compares the keeper's digest of the batch with this peer's own, which
// spares an idle link the batch itself. No answer is no verdict.
func (r *Replicator) disproved(ctx context.Context, c claim) bool {
	check := &wire.SpotCheck{Feed: c.feed[:], Sequence: c.seq, Challenge: []byte(cryptorand.Text())}
	own, err := r.prove(ctx, r.self, check)
	if err != nil || own.Digest == nil {
		return false
	}
	var theirs wire.SpotProof
	return r.Overlay.Call(ctx, c.keeper, spotProtocol, check, &theirs) == nil && !bytes.Equal(theirs.Digest, own.Digest)
}

func (r *Replicator) prove(ctx context.Context, _ peer.ID, check *wire.SpotCheck) (*wire.SpotProof, error) {
	id, err := feed.IDFromBytes(check.Feed)
	if err != nil {
		return nil, err
	}
	if err := r.serving.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer r.serving.Release(1)
	batches, err := r.Store.Read(id, check.Sequence, check.Sequence, 1)
	if len(batches) == 0 {
		return &wire.SpotProof{}, err
	}
	digest := hmac.New(sha256.New, check.Challenge)
	digest.Write(batches[0].Batch.Raw)
	return &wire.SpotProof{Digest: digest.Sum(nil)}, nil
}

func (r *Replicator) pickClaim() (claim, bool) {
	const tries = 8
	all := r.allReplicas()
	for range min(tries, len(all)) {
		t := all[rand.N(len(all))]
		if !r.Directory.Topic(t.name).State(r.self).Keeps() {
			continue
		}
		if c, ok := t.randomClaim(); ok {
			return c, true
		}
	}
	return claim{}, false
}

func (t *replica) randomClaim() (claim, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, f := range t.feeds {
		if len(f.remote) == 0 {
			continue
		}
		if h := f.remote[rand.N(len(f.remote))]; len(h.held) > 0 && t.source(h.peer).confirms {
			run := h.held[rand.N(len(h.held))]
			return claim{topic: t, keeper: h.peer, feed: f.id, seq: run.First + rand.N(run.Last-run.First+1)}, true
		}
	}
	return claim{}, false
}

// stillStands asks afresh, since the keeper may just have expired or handed over the message.
func (r *Replicator) stillStands(ctx context.Context, c claim) bool {
	ctx, cancel := context.WithTimeout(ctx, confirmTimeout)
	defer cancel()
	if len(r.sync(ctx, []peer.ID{c.keeper})) == 0 {
		return false
	}
	c.topic.mu.Lock()
	defer c.topic.mu.Unlock()
	h := c.topic.feeds[c.feed].remoteOf(c.keeper)
	return h != nil && h.held.Contains(c.seq)
}

func (r *Replicator) defaulted(t *replica, keeper peer.ID) {
	if s := r.session(keeper); s != nil {
		s.defaults.Do(func() {
			r.Logger.Warn("a keeper no longer serves messages that it had acknowledged; check its disk", "topic", t.name, "peer", keeper)
			r.Defaulted(keeper)
		})
	}
}
