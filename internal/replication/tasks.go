package replication

import (
	"context"
	"sync"

	"github.com/libp2p/go-libp2p/core/network"
)

// tasks owns the goroutines that come and go with peers, stream handlers included.
type tasks struct {
	ctx    context.Context
	cancel context.CancelFunc
	mu     sync.Mutex
	group  sync.WaitGroup
}

func newTasks() *tasks {
	t := &tasks{}
	t.ctx, t.cancel = context.WithCancel(context.Background())
	return t
}

// start reports false, and does nothing, once stop was called.
func (t *tasks) start(task func(context.Context)) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ctx.Err() != nil {
		return false
	}
	t.group.Go(func() { task(t.ctx) })
	return true
}

func (t *tasks) stop() {
	t.mu.Lock()
	t.cancel()
	t.mu.Unlock()
	t.group.Wait()
}

// handler serves each stream as a task, and resets it if that fails or on stop.
func (t *tasks) handler(serve func(context.Context, network.Stream) error) func(network.Stream) {
	return func(stream network.Stream) {
		started := t.start(func(ctx context.Context) {
			defer resetOnDone(ctx, stream)()
			if serve(ctx, stream) != nil || stream.Close() != nil {
				_ = stream.Reset()
			}
		})
		if !started {
			_ = stream.Reset()
		}
	}
}

// resetOnDone unblocks a stream's reads and writes when ctx ends.
func resetOnDone(ctx context.Context, stream network.Stream) (cancel func() bool) {
	return context.AfterFunc(ctx, func() { _ = stream.Reset() })
}

// duplex runs both directions of a stream until either ends.
func duplex(ctx context.Context, stream network.Stream, receive, send func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	resetOnDone(ctx, stream)
	var sender sync.WaitGroup
	sender.Go(func() { cancel(send(ctx)) })
	cancel(receive(ctx))
	sender.Wait()
	return context.Cause(ctx)
}
