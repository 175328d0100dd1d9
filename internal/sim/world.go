package sim

import (
	"container/heap"
	"context"
	"encoding/binary"
	"math/rand/v2"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peerd-net/peerd/internal/placement"
	"github.com/peerd-net/peerd/internal/trust"
)

// world is one run: one policy and one seed.
type world struct {
	*script
	cfg     *Config
	policy  Policy
	planner placement.Policy
	// Separate streams, so that the policies of one seed meet the same overlay
	// and the same liars.
	overlayRand, choiceRand *rand.Rand

	now    time.Duration
	timers timers
	nodes  []node
	online []*node // Those not known to be down, in no order.
	topics []*topic

	due      []*topic // To be planned before time moves on.
	unfilled []*topic // Waiting for any peer to come up.
	lonely   []*node  // Lost a neighbour in this instant.
	reports  []trust.Report
	meter    meter
}

// node is a simulated peer.
type node struct {
	id       peer.ID
	up       bool
	slot     int           // Index in world.online, or -1 once missed.
	downAt   time.Duration // When it last went down, or, while up, when it next will.
	liar     bool
	flaps    bool
	ledger   *trust.Ledger // Nil under the policies that use no trust.
	limiter  *placement.Limiter
	busyTill time.Duration // When its queue of copies will be empty.

	neighbors []*node // Of a peer that is down: its last ones.
	briefed   int     // How many of the first of them hold the reports on it.
	fellows   []fellow
	topics    []*topic // Those that list it as a member.
	kept      int
}

func (n *node) seenOnline() bool { return n.slot >= 0 }

func newWorld(s *script, cfg *Config, policy Policy, seed uint64) *world {
	model := trust.Model(policy)
	if policy == None {
		model = trust.Random
	}
	w := &world{
		script: s, cfg: cfg, policy: policy,
		planner:     placement.NewPolicy(model, cfg.RepairDelay),
		overlayRand: rand.New(rand.NewPCG(seed, 1)),
		choiceRand:  rand.New(rand.NewPCG(seed, 2)),
		nodes:       make([]node, s.peers),
	}
	liars := int(cfg.Liars*float64(s.peers) + 0.5)
	for i, rank := range w.overlayRand.Perm(s.peers) {
		n := &w.nodes[i]
		*n = node{
			id: peer.ID(binary.BigEndian.AppendUint32(nil, uint32(i))), slot: -1,
			liar: rank < liars, flaps: s.flaps[i], limiter: placement.NewLimiter(),
		}
		if w.usesTrust() {
			n.ledger = trust.NewLedger(trust.Config{
				Self: n.id, Model: model, Epoch: time.Unix(1, 0),
				SuspicionWindow: 3 * cfg.FailureTimeout, MaxPeers: ledgerPeers,
			})
		}
	}
	return w
}

func (w *world) usesTrust() bool {
	return w.policy == Share || w.policy == Survival
}

func (w *world) node(id peer.ID) *node {
	return &w.nodes[binary.BigEndian.Uint32([]byte(id))]
}

// run plays the script an instant at a time: first all that happens in it,
// then what the peers make of that.
func (w *world) run(ctx context.Context) (outcome, error) {
	w.meter = meter{start: w.start, end: w.end, topics: w.cfg.Topics}
	for cues := w.cues; ; {
		w.now = w.end
		if len(cues) > 0 {
			w.now = min(w.now, cues[0].at)
		}
		if len(w.timers) > 0 {
			w.now = min(w.now, w.timers[0].at)
		}
		w.meter.advance(w.now)
		if w.now >= w.end || ctx.Err() != nil {
			return w.meter.outcome(), ctx.Err()
		}
		for ; len(cues) > 0 && cues[0].at == w.now; cues = cues[1:] {
			w.play(cues[0])
		}
		for len(w.timers) > 0 && w.timers[0].at == w.now {
			heap.Pop(&w.timers).(timer).fire()
		}
		w.mendOverlay()
		w.repair()
	}
}

func (w *world) play(c cue) {
	n := &w.nodes[c.peer]
	switch c.kind {
	case comesUp:
		n.up, n.downAt, n.busyTill, n.slot = true, c.until, w.now, len(w.online)
		w.online = append(w.online, n)
		w.joinOverlay(n)
		w.keeperReturned(n)
	case goesDown:
		n.up = false
		w.stopWatching(n)
		w.keeperStopped(n)
	case isMissed:
		last := w.online[len(w.online)-1]
		w.online[n.slot], last.slot = last, n.slot
		w.online, n.slot = w.online[:len(w.online)-1], -1
		w.leaveOverlay(n)
		w.review(n.topics...)
	case isWiped:
		w.keeperWiped(n)
	case isForeseen:
		if w.policy == Oracle {
			w.review(n.topics...)
		}
	case topicsAppear:
		w.mendOverlay()
		w.createTopics()
	}
}

// shuffled yields the peers thought to be online in random order, paying only
// for those that are taken.
func (w *world) shuffled(rng *rand.Rand, yield func(*node) bool) {
	var moved map[int]int // A Fisher-Yates shuffle that leaves w.online alone.
	at := func(i int) int {
		if j, ok := moved[i]; ok {
			return j
		}
		return i
	}
	moved = make(map[int]int, 8)
	for i := range w.online {
		j := i + rng.IntN(len(w.online)-i)
		if !yield(w.online[at(j)]) {
			return
		}
		moved[j] = at(i)
	}
}

func (w *world) after(d time.Duration, fire func()) {
	heap.Push(&w.timers, timer{w.now + d, fire})
}

type timer struct {
	at   time.Duration
	fire func()
}

// timers is a heap, earliest first.
type timers []timer

func (t timers) Len() int           { return len(t) }
func (t timers) Less(i, j int) bool { return t[i].at < t[j].at }
func (t timers) Swap(i, j int)      { t[i], t[j] = t[j], t[i] }
func (t *timers) Push(x any)        { *t = append(*t, x.(timer)) }

func (t *timers) Pop() any {
	last := (*t)[len(*t)-1]
	*t = (*t)[:len(*t)-1]
	return last
}
