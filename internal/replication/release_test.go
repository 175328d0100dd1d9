package replication

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peerd-net/peerd/internal/feed"
	"github.com/peerd-net/peerd/internal/wire"
)

func TestReleasableNeedsEnoughConfirmationsAndAtLeastOne(t *testing.T) {
	confirmed := []feed.Ranges{feed.Span(1, 8), feed.Span(3, 20), feed.Span(5, 6)}
	for needed, want := range []feed.Ranges{feed.Span(2, 10), feed.Span(2, 10), feed.Span(3, 8), feed.Span(5, 6), nil} {
		if got := releasable(feed.Span(2, 10), confirmed, needed); !slices.Equal(got, want) {
			t.Errorf("with %d needed: %v, want %v", needed, got, want)
		}
	}
	if got := releasable(feed.Span(1, 1), nil, 0); len(got) > 0 {
		t.Errorf("released %v with no keeper at all", got)
	}
}

// trimmer is a peer's replica, stepped through a release one message at a time.
type trimmer struct {
	*replica
	id    peer.ID
	round map[feed.ID]feed.Ranges
	fresh []peer.ID
}

var trimmed = feed.Header{Topic: "t"}

func (p *trimmer) held() feed.Ranges { return p.feeds[trimmed.ID()].local.Held }

func (p *trimmer) hold(held feed.Ranges) {
	p.setLocal(&feed.Holding{Header: trimmed, ID: trimmed.ID(), Held: held})
}

func (p *trimmer) hear(from *trimmer, barrier bool) {
	holding := *from.feeds[trimmed.ID()].local
	p.setRemote(from.id, []feed.Holding{holding}, &wire.WatchNews{Full: true, Confirms: !barrier || !from.releasing}, nil)
}

// trimAtRandom has every peer try to drop its copy, all believing the others
// active, with answers lost and repeated. It reports whether a message vanished.
func trimAtRandom(seed uint64, barrier bool) (lost, dropped bool) {
	rng, all := rand.New(rand.NewPCG(seed, 0)), feed.Span(1, 12)
	var peers []*trimmer
	for _, id := range []peer.ID{"a", "b", "c", "d"} {
		owner := &Replicator{headers: map[feed.ID]*feed.Header{}}
		p := &trimmer{id: id, replica: &replica{name: "t", owner: owner, watching: []source{{peer: "a"}, {peer: "b"}, {peer: "c"}, {peer: "d"}}}}
		p.hold(all)
		peers = append(peers, p)
	}
	for range 200 {
		p, other := peers[rng.IntN(len(peers))], peers[rng.IntN(len(peers))]
		switch roll := rng.IntN(4); {
		case p.round == nil && roll == 0:
			p.hold(p.held().Union(other.held().Intersect(feed.Span(rng.Uint64N(12), 12))))
		case p.round == nil && roll == 1:
			p.round, p.fresh = p.beginRelease(), nil
		case p != other && roll > 0:
			p.hear(other, barrier) // Before a round this is stale news, which must not count.
			p.fresh = append(p.fresh, other.id)
		case p.round != nil:
			for _, drop := range p.confirmedDrops(p.round, p.fresh, rng.IntN(3)) {
				p.hold(p.held().Subtract(drop.Ranges))
				dropped = true
			}
			p.endRelease()
			p.round = nil
		}
		var union feed.Ranges
		for _, p := range peers {
			union = union.Union(p.held())
		}
		if !union.Covers(all) {
			return true, dropped
		}
	}
	return false, dropped
}

func TestTrimmingNeverRemovesTheLastCopy(t *testing.T) {
	drops, lossesWithoutBarrier := 0, 0
	for seed := range uint64(500) {
		lost, dropped := trimAtRandom(seed, true)
		if lost {
			t.Fatalf("seed %d lost a message", seed)
		}
		if dropped {
			drops++
		}
		if lost, _ := trimAtRandom(seed, false); lost {
			lossesWithoutBarrier++
		}
	}
	if drops < 400 || lossesWithoutBarrier == 0 {
		t.Fatalf("the schedules prove nothing: %d dropped a copy, and %d lose one if a releasing peer confirms", drops, lossesWithoutBarrier)
	}
}
