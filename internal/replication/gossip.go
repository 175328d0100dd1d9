package replication

import (
	"fmt"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peerd-net/peerd/internal/feed"
	"github.com/peerd-net/peerd/internal/store"
)

// maxGossipBytes is the largest batch that is gossiped. Readers hear of a larger
// one at once through their watch, and fetch it.
const maxGossipBytes = 60 << 10

// gossip is called by keepers, which do not subscribe: nothing is sent while only keepers read.
func (r *Replicator) gossip(b *feed.Batch) {
	if len(b.Raw) <= maxGossipBytes {
		r.Overlay.Gossip(b.Topic, b.Raw)
	}
}

// setGossip joins or leaves the topic's gossip. The caller holds t.mu.
func (r *Replicator) setGossip(t *replica, wanted bool) {
	switch {
	case wanted && t.leaveGossip == nil:
		// Past the overlay's limit on topics this fails, and the watch alone serves the reader.
		t.leaveGossip, _ = r.Overlay.JoinGossip(t.name, func(from peer.ID, data []byte) bool {
			return r.heard(t, from, data)
		})
	case !wanted && t.leaveGossip != nil:
		t.leaveGossip()
		t.leaveGossip = nil
	}
}

func (r *Replicator) heard(t *replica, from peer.ID, data []byte) bool {
	b, err := feed.Parse(data)
	if err == nil && b.Topic != t.name {
		err = fmt.Errorf("a batch of topic %q was gossiped in %q", b.Topic, t.name)
	}
	if err == nil {
		err = b.Verify()
	}
	if err != nil {
		r.reject(from, err)
		return false
	}
	r.witness(t, []*feed.Batch{b}, func() {})
	return true
}

// witness makes consecutive batches that are not stored here readable. It first
// syncs this peer's vector clock, so that what it publishes follows what it
// delivered even across a crash. On a full disk reads go on without that.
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
