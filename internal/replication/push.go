package replication

import (
	"bufio"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peerd-net/peerd/internal/directory"
	"github.com/peerd-net/peerd/internal/feed"
	"github.com/peerd-net/peerd/internal/wake"
	"github.com/peerd-net/peerd/internal/wire"
)

const (
	// A keeper that falls further behind than this fetches the rest later.
	linkBytes  = 24 << 20
	linkPushes = 8192
	// linkPatience closes a link that is idle, or whose peer acknowledges nothing.
	linkPatience = 30 * time.Second
)

// Outcome is what became of one copy of a batch.
type Outcome int

// The outcomes. Kept and Spare both mean synced to disk.
const (
	Failed Outcome = iota
	Spare          // on a peer that is no keeper
	Kept           // on a keeper
)

type push struct {
	id      uint64
	batch   *feed.Batch
	digest  uint64
	standIn bool
	done    func(peer.ID, Outcome)
}

// link carries this peer's pushes to one other. It lives as long as its stream.
type link struct {
	to   peer.ID
	wake wake.Signal

	mu      sync.Mutex
	closed  bool
	lastID  uint64
	unsent  []*push
	pending map[uint64]*push
	bytes   int
	// progress counts acknowledgements, and pushes that found the link idle.
	progress uint64
}

// Push sends a batch to a keeper of topic, or to a stand-in if to is none. It
// never blocks. done is called once, perhaps before Push returns, and must not block.
func (r *Replicator) Push(b *feed.Batch, topic *directory.Topic, to peer.ID, done func(peer.ID, Outcome)) {
	p := &push{batch: b, digest: topic.Digest, standIn: !topic.State(to).Keeps(), done: done}
	// The second try is for a link that was just retired as idle.
	for tries := 0; tries < 2 && !r.Overlay.Offline(to); tries++ {
		if l := r.link(to); l != nil && l.add(p) {
			return
		}
	}
	r.finish(to, p, Failed)
}

func (r *Replicator) finish(to peer.ID, p *push, outcome Outcome) {
	if outcome == Failed && !p.standIn {
		r.strand(p.batch.Topic)
	}
	p.done(to, outcome)
}

func (r *Replicator) link(to peer.ID) *link {
	r.mu.RLock()
	l := r.links[to]
	r.mu.RUnlock()
	if l != nil {
		return l
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.links[to] == nil {
		l = &link{to: to, wake: wake.New(), pending: map[uint64]*push{}}
		if !r.tasks.start(func(ctx context.Context) { r.runLink(ctx, l) }) {
			return nil
		}
		r.links[to] = l
	}
	return r.links[to]
}

func (l *link) add(p *push) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed || l.bytes > linkBytes || len(l.pending) >= linkPushes {
		return false
	}
	if len(l.pending) == 0 {
		l.progress++
	}
	l.lastID++
	p.id = l.lastID
	l.unsent, l.pending[p.id], l.bytes = append(l.unsent, p), p, l.bytes+len(p.batch.Raw)
	l.wake.Raise()
	return true
}

func (r *Replicator) runLink(ctx context.Context, l *link) {
	stream, err := r.dial(ctx, l.to, pushProtocol)
	if err == nil {
		err = duplex(ctx, stream,
			func(context.Context) error { return r.receiveAcks(stream, l) },
			func(ctx context.Context) error { return r.sendPushes(ctx, stream, l) })
	}
	r.Logger.Debug("push link closed", "peer", l.to, "error", err)
	r.mu.Lock()
	r.unlink(l)
	r.mu.Unlock()
	l.mu.Lock()
	failed := l.pending
	l.closed, l.pending = true, nil
	l.mu.Unlock()
	for _, p := range failed {
		r.finish(l.to, p, Failed)
	}
}

var errLinkQuiet = errors.New("no progress")

func (r *Replicator) sendPushes(ctx context.Context, stream network.Stream, l *link) error {
	out := newBatchWriter(stream)
	sentDigests := map[string]uint64{}
	watchdog := time.NewTicker(linkPatience)
	defer watchdog.Stop()
	var progress uint64
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-watchdog.C:
			if !r.checkProgress(l, &progress) {
				return errLinkQuiet
			}
			continue
		case <-l.wake:
		}
		l.mu.Lock()
		pushes := l.unsent
		l.unsent = nil
		l.mu.Unlock()
		for _, p := range pushes {
			frame := &wire.BatchFrame{Id: p.id, StandIn: p.standIn}
			// The record may outrun the directory's own flood, as on a first publish.
			if topic := p.batch.Topic; sentDigests[topic] != p.digest {
				sentDigests[topic], frame.Record = p.digest, r.Directory.Record(topic)
			}
			if err := out.write(frame, p.batch.Raw); err != nil {
				return err
			}
		}
		if err := out.Flush(); err != nil {
			return err
		}
	}
}

// checkProgress retires a link that made none, so that new pushes open another.
func (r *Replicator) checkProgress(l *link, last *uint64) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.progress != *last {
		*last = l.progress
		return true
	}
	r.unlink(l)
	l.closed = true
	return false
}

// unlink needs r.mu.
func (r *Replicator) unlink(l *link) {
	if r.links[l.to] == l {
		delete(r.links, l.to)
	}
}

func (r *Replicator) receiveAcks(stream network.Stream, l *link) error {
	in := bufio.NewReader(stream)
	for {
		var acks wire.PushAcks
		if err := wire.Read(in, &acks, maxControlBytes); err != nil {
			return err
		}
		for _, record := range acks.Records {
			if err := r.Directory.Absorb(record); err != nil {
				r.reject(l.to, err)
			}
		}
		for outcome, ids := range [][]uint64{Failed: acks.Refused, Spare: acks.Spare, Kept: acks.Kept} {
			for _, id := range ids {
				if p := l.take(id); p != nil {
					r.finish(l.to, p, Outcome(outcome))
				}
			}
		}
	}
}

func (l *link) take(id uint64) *push {
	l.mu.Lock()
	defer l.mu.Unlock()
	p := l.pending[id]
	if p != nil {
		delete(l.pending, id)
		l.bytes -= len(p.batch.Raw)
		l.progress++
	}
	return p
}
