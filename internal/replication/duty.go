package replication

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peerd-net/peerd/internal/directory"
	"github.com/peerd-net/peerd/internal/feed"
	"github.com/peerd-net/peerd/internal/placement"
	"github.com/peerd-net/peerd/internal/store"
	"github.com/peerd-net/peerd/internal/wake"
)

const (
	dutyWorkers = 6
	// settleDelay lets pushes in flight land before anything is done about a change.
	settleDelay = 250 * time.Millisecond
	retryDelay  = time.Second
	// watchLinger keeps a watch after its last use, for the next read or publish.
	watchLinger = time.Minute
	never       = time.Duration(1<<63 - 1)
)

// dutyQueue has each topic tended by one worker at a time, when it is due. It
// holds a topic at most once, and an idle topic costs nothing.
type dutyQueue struct {
	wake  wake.Signal
	mu    sync.Mutex
	ready []*replica
}

type dutyState struct {
	timer                  *time.Timer
	due                    time.Time // Zero unless the timer is set.
	queued, running, again bool

	// The rest belongs to the worker.
	heldBefore map[feed.ID]feed.Ranges
	releasedAt time.Time
	rescuedAt  time.Time
}

func newDutyQueue() *dutyQueue { return &dutyQueue{wake: wake.New()} }

// schedule has t tended within delay.
func (q *dutyQueue) schedule(t *replica, delay time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	d := &t.duty
	switch due := time.Now().Add(delay); {
	case d.queued || delay == never:
	case delay <= 0 && d.running:
		d.again = true
	case delay <= 0:
		d.queued, q.ready = true, append(q.ready, t)
		q.wake.Raise()
	case d.due.IsZero() || due.Before(d.due):
		if d.due = due; d.timer != nil {
			d.timer.Reset(delay)
			return
		}
		d.timer = time.AfterFunc(delay, func() {
			q.mu.Lock()
			d.due = time.Time{}
			q.mu.Unlock()
			q.schedule(t, 0)
		})
	}
}

func (q *dutyQueue) take() *replica {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.ready) == 0 {
		return nil
	}
	t := q.ready[0]
	if q.ready = q.ready[1:]; len(q.ready) > 0 {
		q.wake.Raise()
	}
	t.duty.queued, t.duty.running = false, true
	return t
}

func (q *dutyQueue) finish(t *replica, next time.Duration) {
	q.mu.Lock()
	if t.duty.again {
		next = 0
	}
	t.duty.running, t.duty.again = false, false
	q.mu.Unlock()
	q.schedule(t, next)
}

func (r *Replicator) tendTopics(ctx context.Context) {
	for r.duties.wake.Wait(ctx) {
		for t := r.duties.take(); t != nil && ctx.Err() == nil; t = r.duties.take() {
			r.duties.finish(t, r.tend(ctx, t))
		}
	}
}

// tend does what this peer's part in a topic asks for, and says when to look again.
func (r *Replicator) tend(ctx context.Context, t *replica) time.Duration {
	topic := r.Directory.Topic(t.name)
	if err := r.dropPurged(t, topic); err != nil {
		r.Logger.Debug("cannot drop purged messages yet", "topic", t.name, "error", err)
		return retryDelay
	}
	next := min(r.rewatch(t), r.rescue(ctx, t, topic))
	defer r.measureExposure(t)
	switch state := topic.State(r.self); {
	case state.Keeps():
		return min(next, r.catchUp(ctx, t, topic), r.retain(t, topic))
	case state == directory.Away && r.fitToKeep(topic) && t.holdsAny():
		r.become(topic, directory.Joining, "returned", "came back with its copy, which counts again")
		return next
	case state == directory.Leaving && r.fitToKeep(topic) && r.onlineKeepers(topic) < topic.Settings.Replicas:
		r.become(topic, directory.Joining, "stayed", "too few other keepers are online to take over its copy")
		return next
	default:
		return min(next, r.handOver(ctx, t, topic))
	}
}

// become changes this peer's state unless another peer just did. A reason makes it an event.
func (r *Replicator) become(topic *directory.Topic, state directory.State, action, reason string) {
	if r.Directory.CompareAndSet(topic.Name, r.self, topic.State(r.self), state) && reason != "" {
		r.Placer.Record(topic.Name, action, r.self, reason)
	}
}

func (r *Replicator) fitToKeep(topic *directory.Topic) bool {
	self := r.Overlay.Self()
	return placement.Eligible(placement.Topic{KeepOn: topic.Settings.KeepOn}, placement.Peer{
		Online: true, Tags: self.Tags, NoKeep: self.NoKeep, Draining: self.Draining, FreeBytes: r.Store.Usage().Free,
	})
}

func (r *Replicator) onlineKeepers(topic *directory.Topic) int {
	return len(slices.DeleteFunc(topic.Keepers(), r.Overlay.Offline))
}

// presentKeepers lists the other keepers, less those absent for longer than the repair delay.
func (r *Replicator) presentKeepers(topic *directory.Topic) []peer.ID {
	return slices.DeleteFunc(topic.Keepers(), func(id peer.ID) bool {
		if id == r.self || !r.Overlay.Offline(id) {
			return id == r.self
		}
		info, _ := r.Overlay.Peer(id)
		return info.Absent > r.RepairDelay
	})
}

// rewatch makes the watches and the gossip subscription fit the topic's members
// and this peer's interest. It returns when that interest lapses.
func (r *Replicator) rewatch(t *replica) time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	topic := r.Directory.Topic(t.name)
	state := topic.State(r.self)
	next := never
	interested := state != directory.Gone || len(t.views) > 0 || t.holdsAnyLocked()
	if linger := watchLinger - time.Since(t.wantedAt); !interested && !t.wantedAt.IsZero() && linger > 0 {
		interested, next = true, linger
	}
	live := !state.Keeps() && slices.ContainsFunc(t.views, func(v *View) bool { return v.live })
	r.setGossip(t, live)
	// Peers that only hand over have no use for each other's holdings.
	withHolders := state.Keeps() || len(t.views) > 0
	wanted := func(id peer.ID) bool {
		s := topic.State(id)
		return interested && id != r.self && (s.Keeps() || s == directory.Leaving || s == directory.Holding && withHolders)
	}
	t.watching = slices.DeleteFunc(t.watching, func(src source) bool {
		if wanted(src.peer) {
			return false
		}
		r.unwatch(t, src.peer)
		t.dropRemote(src.peer)
		return true
	})
	for _, member := range topic.Members {
		switch src := t.source(member.Peer); {
		case src == nil && wanted(member.Peer):
			t.watching = append(t.watching, source{peer: member.Peer, live: live})
			r.watch(t, member.Peer, live)
		case src != nil && src.live != live:
			src.live = live
			r.watch(t, member.Peer, live)
		}
	}
	return next
}

func (r *Replicator) dropPurged(t *replica, topic *directory.Topic) error {
	var drops []store.Drop
	t.mu.Lock()
	for id, floor := range topic.Purged {
		if f := t.feeds[id]; f != nil && len(f.local.Held) > 0 && f.local.Held[0].First <= floor {
			drops = append(drops, store.Drop{Feed: id, Ranges: feed.Span(1, floor)})
		}
	}
	t.mu.Unlock()
	if len(drops) == 0 {
		return nil
	}
	return r.Store.Commit(store.Write{Drops: drops})
}

func (t *replica) holdsAny() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.holdsAnyLocked()
}

func (t *replica) holdsAnyLocked() bool {
	for f := range t.changedSince(0) {
		if len(f.local.Held) > 0 {
			return true
		}
	}
	return false
}
