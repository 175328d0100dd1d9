package replication

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peerd-net/peerd/internal/directory"
	"github.com/peerd-net/peerd/internal/feed"
	"github.com/peerd-net/peerd/internal/store"
)

const (
	// A refresh waits briefly for every online member, and longer while it lacks a majority.
	refreshPatience = 1500 * time.Millisecond
	refreshRounds   = 4
)

// View is one reader's window on a topic, wherever its messages are. It belongs
// to one goroutine.
type View struct {
	replica *replica
	live    bool
	wake    func()
	version uint64
	fresh   []peer.ID
}

// Open starts following a topic's holdings, and if live its gossip. wake is
// called, with locks held, whenever there may be changes.
func (r *Replicator) Open(topic string, live bool, wake func()) *View {
	t := r.replica(topic)
	v := &View{replica: t, live: live, wake: wake}
	t.mu.Lock()
	t.views = append(t.views, v)
	t.mu.Unlock()
	r.rewatch(t)
	return v
}

// Close ends the view.
func (v *View) Close() {
	t := v.replica
	t.mu.Lock()
	t.views = slices.DeleteFunc(t.views, func(other *View) bool { return other == v })
	t.wantedAt = time.Now()
	t.mu.Unlock()
	t.owner.duties.schedule(t, retryDelay)
}

// Refresh brings views up to date with what their topics' members hold now.
func (r *Replicator) Refresh(ctx context.Context, views []*View) {
	for range refreshRounds {
		var peers []peer.ID
		digests := make([]uint64, len(views))
		for i, v := range views {
			digests[i] = r.Directory.Topic(v.replica.name).Digest
			r.rewatch(v.replica)
			peers = v.replica.appendWatched(peers)
		}
		round, cancel := context.WithTimeout(ctx, refreshPatience)
		fresh := r.sync(round, peers)
		slow := round.Err() != nil
		cancel()
		var again []*View
		for i, v := range views {
			v.fresh = fresh
			// An answer can redirect to members that were not asked.
			if r.Directory.Topic(v.replica.name).Digest != digests[i] || slow && !v.Coverage().Complete {
				again = append(again, v)
			}
		}
		if views = again; len(views) == 0 || ctx.Err() != nil {
			return
		}
	}
}

func (t *replica) appendWatched(peers []peer.ID) []peer.ID {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, src := range t.watching {
		if !slices.Contains(peers, src.peer) {
			peers = append(peers, src.peer)
		}
	}
	return peers
}

// Coverage says how much of a topic the last refresh saw.
type Coverage struct {
	// Reachable reports that some copy answered, or that none is listed.
	Reachable bool
	// Complete reports that a majority of the listed keepers answered, caught up.
	Complete bool
}

// Coverage judges the last refresh.
func (v *View) Coverage() Coverage {
	t, self := v.replica, v.replica.owner.self
	topic := t.owner.Directory.Topic(t.name)
	coverage := Coverage{Reachable: len(topic.Members) == 0 || t.holdsAny()}
	// Joiners count, since their copies count towards a 201, but they cannot vouch for history alone.
	listed, answered, caughtUp := 0, 0, false
	for _, member := range topic.Members {
		heard := member.Peer == self || slices.Contains(v.fresh, member.Peer)
		coverage.Reachable = coverage.Reachable || heard && member.State != directory.Away
		// A leaver still has its copy, but does not count against the rest once it is gone.
		if member.State.Keeps() || member.State == directory.Leaving && heard {
			listed++
			if heard {
				answered++
				caughtUp = caughtUp || member.State != directory.Joining
			}
		}
	}
	coverage.Complete = caughtUp && answered >= Majority(listed)
	return coverage
}

// Changes appends the feeds that changed since the last call. settled reports that
// every online member has said what it holds.
func (v *View) Changes(extents []feed.Extent) (_ []feed.Extent, settled bool) {
	t := v.replica
	t.mu.Lock()
	defer t.mu.Unlock()
	for f := range t.changedSince(v.version) {
		extents = append(extents, f.extent())
	}
	v.version = t.version
	return extents, t.owner.allAnsweredLocked(t)
}

// Load returns consecutive batches, from the one containing want.First, if this
// peer has them in memory or on disk.
func (v *View) Load(id feed.ID, want feed.Range, maxBytes int) ([]*feed.Batch, error) {
	t := v.replica
	t.mu.Lock()
	f := t.feeds[id]
	cached, held := f.cachedRun(want.First, want.Last, maxBytes), f.local.Held.Contains(want.First)
	t.mu.Unlock()
	if len(cached) > 0 || !held {
		return cached, nil
	}
	stored, err := t.owner.Store.Read(id, want.First, want.Last, maxBytes)
	return withoutAges(stored), err
}

// Fetch is like Load, but asks other peers. Readers that want the same share one fetch.
func (v *View) Fetch(ctx context.Context, id feed.ID, want feed.Range, maxBytes int) ([]*feed.Batch, error) {
	t, r := v.replica, v.replica.owner
	result := r.fetches.DoChan(fmt.Sprint(id, want.First), func() (any, error) {
		stored, err := r.fetch(r.tasks.ctx, t, id, want, min(maxBytes, fetchBytes))
		if err != nil {
			return nil, err
		}
		batches := withoutAges(stored)
		r.Witness(batches...)
		return batches, nil
	})
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case fetched := <-result:
		batches, _ := fetched.Val.([]*feed.Batch)
		return slices.Clone(batches), fetched.Err
	}
}

// Batch returns the batch that contains seq, from wherever it is.
func (v *View) Batch(ctx context.Context, id feed.ID, seq uint64) (*feed.Batch, error) {
	want := feed.Range{First: seq, Last: seq}
	batches, err := v.Load(id, want, 1)
	if len(batches) == 0 {
		batches, err = v.Fetch(ctx, id, want, 1)
	}
	if err != nil {
		return nil, err
	}
	return batches[0], nil
}

func withoutAges(stored []store.Aged) []*feed.Batch {
	batches := make([]*feed.Batch, len(stored))
	for i := range stored {
		batches[i] = stored[i].Batch
	}
	return batches
}

// Holders lists the peers, this one included, known to hold all of want.
func (v *View) Holders(id feed.ID, want feed.Ranges) (holders []peer.ID, expired bool) {
	t := v.replica
	t.mu.Lock()
	defer t.mu.Unlock()
	f := t.feeds[id]
	if f == nil {
		return nil, false
	}
	if f.local.Held.Covers(want) {
		holders = append(holders, t.owner.self)
	}
	for _, h := range f.remote {
		if h.held.Covers(want) {
			holders = append(holders, h.peer)
		}
	}
	return holders, f.extent().Expired.Covers(want)
}
