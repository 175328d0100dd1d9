package replication

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"

	"github.com/peerd-net/peerd/internal/directory"
	"github.com/peerd-net/peerd/internal/feed"
	"github.com/peerd-net/peerd/internal/store"
	"github.com/peerd-net/peerd/internal/wake"
	"github.com/peerd-net/peerd/internal/wire"
)

// acker gathers the answers to one peer's pushes, so that those synced together
// leave together.
type acker struct {
	wake wake.Signal
	mu   sync.Mutex
	acks *wire.PushAcks
}

func (a *acker) add(id uint64, outcome Outcome, redirect *wire.Signed) {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch outcome {
	case Kept:
		a.acks.Kept = append(a.acks.Kept, id)
	case Spare:
		a.acks.Spare = append(a.acks.Spare, id)
	default:
		a.acks.Refused = append(a.acks.Refused, id)
	}
	if redirect != nil {
		a.acks.Records = append(a.acks.Records, redirect)
	}
	a.wake.Raise()
}

// overrun reports a sender that pushes on without reading its answers.
func (a *acker) overrun() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return len(a.acks.Kept)+len(a.acks.Spare)+len(a.acks.Refused) > linkPushes
}

func (a *acker) send(ctx context.Context, stream network.Stream) error {
	for a.wake.Wait(ctx) {
		a.mu.Lock()
		acks := a.acks
		a.acks = &wire.PushAcks{}
		a.mu.Unlock()
		if err := sendControl(stream, acks); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (r *Replicator) acceptPushes(ctx context.Context, stream network.Stream) error {
	answers := &acker{wake: wake.New(), acks: &wire.PushAcks{}}
	in := r.newBatchReader(stream)
	return duplex(ctx, stream,
		func(ctx context.Context) error {
			for !answers.overrun() {
				if err := r.acceptPush(ctx, in, answers); err != nil {
					return err
				}
			}
			return errors.New("too many pushes are unanswered")
		},
		func(ctx context.Context) error { return answers.send(ctx, stream) })
}

func (r *Replicator) acceptPush(ctx context.Context, in *batchReader, answers *acker) error {
	frame, err := in.readFrame()
	if err != nil {
		return err
	}
	size := int64(frame.Length)
	if err := r.inbound.Acquire(ctx, size); err != nil {
		return err
	}
	b, err := in.readBatch(frame)
	if err == nil {
		if err = r.Directory.Absorb(frame.Record); err != nil {
			r.reject(in.from, err)
		}
	}
	if err != nil {
		r.inbound.Release(size)
		return err
	}
	if topic := r.Directory.Topic(b.Topic); !r.accepts(topic, frame.StandIn) || b.Last <= topic.Purged[b.Feed] {
		r.inbound.Release(size)
		answers.add(frame.Id, Failed, r.Directory.Record(b.Topic))
		return nil
	}
	r.Save(b, store.Write{}, func(outcome Outcome, _ error) {
		r.inbound.Release(size)
		answers.add(frame.Id, outcome, nil)
	})
	return nil
}

func (r *Replicator) accepts(topic *directory.Topic, standIn bool) bool {
	state := topic.State(r.self)
	if state.Keeps() {
		return true
	}
	self := r.Overlay.Self()
	return standIn && topic.Exists && state != directory.Leaving && !self.NoKeep && !self.Draining
}

// Save stores a new batch here, atomically with the rest of write. done runs on
// the store's commit goroutine after the fsync, and must not block.
func (r *Replicator) Save(b *feed.Batch, write store.Write, done func(Outcome, error)) {
	t := r.replica(b.Topic)
	r.remember(t, b, false)
	write.Batches = []store.Aged{{Batch: b}}
	r.Store.Submit(write, func(err error) {
		if err != nil || !t.holdsPushed(b) {
			done(Failed, err)
			return
		}
		if !r.Directory.Topic(b.Topic).State(r.self).Keeps() {
			done(Spare, nil)
			return
		}
		done(Kept, nil)
		r.gossip(b)
	})
}

// holdsPushed reports whether the batch is on disk, which it is not if it had
// expired here, and notes that its feed is being pushed.
func (t *replica) holdsPushed(b *feed.Batch) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	f := t.feeds[b.Feed]
	if f == nil {
		return false
	}
	f.pushedAt = time.Now()
	return f.local.Held.RunEnd(b.First) >= b.Last
}
