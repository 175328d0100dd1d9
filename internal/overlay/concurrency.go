package overlay

import "sync"

// latch is a channel that may be closed more than once.
type latch struct {
	done chan struct{}
	open func()
}

func newLatch() latch {
	done := make(chan struct{})
	return latch{done: done, open: sync.OnceFunc(func() { close(done) })}
}

func (l latch) isOpen() bool {
	select {
	case <-l.done:
		return true
	default:
		return false
	}
}

// tasks is a wait group that libp2p's callbacks may add to at any moment:
// once waiting has begun, new work is dropped.
type tasks struct {
	mu      sync.Mutex
	stopped bool
	running sync.WaitGroup
}

func (t *tasks) start(f func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.stopped {
		t.running.Go(f)
	}
}

func (t *tasks) wait() {
	t.mu.Lock()
	t.stopped = true
	t.mu.Unlock()
	t.running.Wait()
}
