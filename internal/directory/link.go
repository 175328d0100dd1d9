package directory

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peerd-net/peerd/internal/overlay"
	"github.com/peerd-net/peerd/internal/wake"
)

const (
	// roundPause follows each round, so that a burst of changes shares requests.
	roundPause = 20 * time.Millisecond
	// retryPause follows a round that failed.
	retryPause = 500 * time.Millisecond
	// maxQueuedKeys bounds a link's queues. Beyond it, reconciling is cheaper.
	maxQueuedKeys = 4096
)

// link is the work owed to one neighbour. Its two lanes run independently, so
// that a long pull delays no change.
type link struct {
	peer     peer.ID
	hash     uint64 // Stands for the peer in wire.DirectoryUpdate.Told.
	close    context.CancelFunc
	closed   <-chan struct{}
	updates  *lane
	compares *lane

	mu       sync.Mutex
	changed  map[string]struct{} // Keys to send.
	wanted   map[string]struct{} // Keys to ask about.
	mutual   bool                // Whether the next comparison should go both ways.
	compared time.Time           // When the last comparison was requested.
}

func (l *link) send(key string) {
	if l.enqueue(&l.changed, key) {
		l.updates.request()
	} else {
		l.compare(true)
	}
}

func (l *link) lookUp(key string) <-chan struct{} {
	if l.enqueue(&l.wanted, key) {
		return l.updates.request()
	}
	return l.compare(false)
}

// enqueue reports whether the queue had room.
func (l *link) enqueue(queue *map[string]struct{}, key string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if *queue == nil {
		*queue = make(map[string]struct{})
	}
	if len(*queue) >= maxQueuedKeys {
		return false
	}
	(*queue)[key] = struct{}{}
	return true
}

// compare requests that this peer take what the neighbour knows and, if mutual, the reverse.
func (l *link) compare(mutual bool) <-chan struct{} {
	l.mu.Lock()
	l.mutual = l.mutual || mutual
	l.compared = time.Now()
	l.mu.Unlock()
	return l.compares.request()
}

// lane runs one kind of round at a time. Requests made during a round share the next.
type lane struct {
	wake wake.Signal
	mu   sync.Mutex
	next chan struct{}
}

func newLane() *lane { return &lane{wake: wake.New(), next: make(chan struct{})} }

// request returns a channel that closes when a round begun after this call has ended, well or badly.
func (l *lane) request() <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.wake.Raise()
	return l.next
}

func (l *lane) run(ctx context.Context, round func() error) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-l.wake:
		}
		l.mu.Lock()
		done := l.next
		l.next = make(chan struct{})
		l.mu.Unlock()

		pause := roundPause
		if round() != nil {
			pause = retryPause
		}
		close(done)
		wake.Sleep(ctx, pause)
	}
}

func (d *Directory) onOverlayEvent(event overlay.Event) {
	// A neighbour that restarted may have lost changes, or come back with some.
	if l := d.link(event.Peer); l != nil && (event.Kind == overlay.Up || event.Kind == overlay.NeighborAdded) {
		l.compare(true)
	}
	d.neighborsChanged.Raise()
}

// updateLinks makes the links match the overlay's neighbours, and returns their number.
func (d *Directory) updateLinks(ctx context.Context, workers *sync.WaitGroup) int {
	neighbors := d.overlay.Neighbors()
	d.linksMu.Lock()
	defer d.linksMu.Unlock()
	for id, l := range d.links {
		if !slices.Contains(neighbors, id) {
			l.close()
			delete(d.links, id)
		}
	}
	for _, id := range neighbors {
		if d.links[id] == nil {
			d.links[id] = d.startLink(ctx, workers, id)
		}
	}
	return len(d.links)
}

func (d *Directory) startLink(ctx context.Context, workers *sync.WaitGroup, id peer.ID) *link {
	ctx, cancel := context.WithCancel(ctx)
	l := &link{
		peer: id, hash: xxhash.Sum64String(string(id)), close: cancel, closed: ctx.Done(),
		updates: newLane(), compares: newLane(),
	}
	// Whatever a failed round left undone, a comparison in both directions makes up for.
	work := func(on *lane, round func(context.Context, *link) error) {
		on.run(ctx, func() error {
			err := round(ctx, l)
			if err != nil && ctx.Err() == nil {
				d.log.Debug("directory exchange failed", "peer", id, "error", err)
				l.compare(true)
			}
			return err
		})
	}
	workers.Go(func() { work(l.updates, d.sendUpdates) })
	workers.Go(func() { work(l.compares, d.reconcile) })
	l.compare(true)
	return l
}

func (d *Directory) link(id peer.ID) *link {
	d.linksMu.Lock()
	defer d.linksMu.Unlock()
	return d.links[id]
}

func (d *Directory) currentLinks() []*link {
	d.linksMu.Lock()
	defer d.linksMu.Unlock()
	return slices.Collect(maps.Values(d.links))
}

// compareWithNext takes the neighbours in turn.
func (d *Directory) compareWithNext() {
	var next *link
	var oldest time.Time
	for _, l := range d.currentLinks() {
		l.mu.Lock()
		if next == nil || l.compared.Before(oldest) {
			next, oldest = l, l.compared
		}
		l.mu.Unlock()
	}
	if next != nil {
		next.compare(true)
	}
}
