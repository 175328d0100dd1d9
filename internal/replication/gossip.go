package replication

import (
	"fmt"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peerd-net/peerd/internal/feed"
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
