package directory

import (
	"context"
	"crypto/ed25519"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"

	"github.com/peerd-net/peerd/internal/name"
	"github.com/peerd-net/peerd/internal/overlay"
	"github.com/peerd-net/peerd/internal/store"
	"github.com/peerd-net/peerd/internal/wake"
)

const (
	// compareInterval is the time between comparisons with one neighbour or another.
	compareInterval = 3 * time.Second
	// neighborWait bounds what a slow neighbour can cost Spread and Refresh.
	neighborWait = time.Second
)

// Config holds what a Directory depends on. Logger and Metrics may be nil.
type Config struct {
	Key     ed25519.PrivateKey
	Store   *store.Store
	Overlay *overlay.Overlay
	Logger  *slog.Logger
	Metrics prometheus.Registerer
}

// Directory is this peer's copy of the directory. It is safe for concurrent use.
//
// A change shows in memory at once. Before its method returns, it is queued for
// the disk and for the neighbours; [Directory.Flush] and [Directory.Spread]
// wait for those.
type Directory struct {
	key       ed25519.PrivateKey
	self      peer.ID
	store     *store.Store
	overlay   *overlay.Overlay
	log       *slog.Logger
	metrics   metrics
	listeners []func(topic string)

	// changing serialises changes, and mu is taken only to install one, so that
	// readers never wait for a signature or the store. Either allows reading.
	changing sync.Mutex
	mu       sync.RWMutex
	table    table
	unsaved  unsaved

	linksMu          sync.Mutex
	links            map[peer.ID]*link
	neighborsChanged wake.Signal
	pulling          chan struct{} // A semaphore, so that neighbours do not all send the same records.
	rejections       rate.Sometimes

	synced     chan struct{}
	markSynced func()
}

// New loads the directory from the store and registers its protocols.
func New(cfg Config) (*Directory, error) {
	d := &Directory{
		key:              cfg.Key,
		self:             cfg.Overlay.ID(),
		store:            cfg.Store,
		overlay:          cfg.Overlay,
		log:              cfg.Logger,
		unsaved:          unsaved{keys: make(map[string]error)},
		links:            make(map[peer.ID]*link),
		neighborsChanged: wake.New(),
		pulling:          make(chan struct{}, 1),
		rejections:       rate.Sometimes{Interval: time.Minute},
		synced:           make(chan struct{}),
	}
	if d.log == nil {
		d.log = slog.New(slog.DiscardHandler)
	}
	d.markSynced = sync.OnceFunc(func() { close(d.synced) })
	d.metrics = newMetrics(cfg.Metrics, d.Count)
	if err := d.load(); err != nil {
		return nil, fmt.Errorf("load the directory: %w", err)
	}
	overlay.Serve(d.overlay, updateProtocol, maxRequestBytes, d.serveUpdate)
	overlay.Serve(d.overlay, compareProtocol, maxCompareBytes, d.serveCompare)
	overlay.Serve(d.overlay, pullProtocol, maxRequestBytes, d.servePull)
	d.overlay.OnEvent(d.onOverlayEvent)
	return d, nil
}

// OnChange registers a listener, before Run. It is told of every topic whose
// record or effective settings changed. It is called with no lock held, from
// any goroutine, and must not block.
func (d *Directory) OnChange(listener func(topic string)) {
	d.listeners = append(d.listeners, listener)
}

// Synced is closed once this peer has reconciled with a neighbour, or has found itself alone.
func (d *Directory) Synced() <-chan struct{} { return d.synced }

// Run keeps the neighbours' directories and this one alike until ctx ends.
func (d *Directory) Run(ctx context.Context) error {
	var workers sync.WaitGroup
	defer workers.Wait()
	ticker := time.NewTicker(compareInterval)
	defer ticker.Stop()
	joined := d.overlay.Joined() // Nil once it has closed.
	for {
		if d.updateLinks(ctx, &workers) == 0 && joined == nil && !d.expectsNeighbors() {
			d.markSynced()
		}
		select {
		case <-ctx.Done():
			return nil
		case <-joined:
			joined = nil
		case <-d.neighborsChanged:
		case <-ticker.C:
			d.compareWithNext()
			d.saveAgain()
		}
	}
}

// expectsNeighbors covers the moment between connecting and becoming neighbours.
func (d *Directory) expectsNeighbors() bool {
	return slices.ContainsFunc(d.overlay.Peers(), func(p overlay.PeerInfo) bool { return p.Connected })
}

// Spread is like Flush, and also waits up to a second for the online
// neighbours to apply every change made so far. Those that miss it catch up later.
func (d *Directory) Spread(ctx context.Context) error {
	if err := d.Flush(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, neighborWait)
	defer cancel()
	d.awaitNeighbors(ctx, func(l *link) <-chan struct{} { return l.updates.request() })
	return nil
}

// Refresh waits up to a second for what the online neighbours know of a topic.
// For a pattern or "" it takes everything, consumers included.
func (d *Directory) Refresh(ctx context.Context, nameOrPattern string) {
	ctx, cancel := context.WithTimeout(ctx, neighborWait)
	defer cancel()
	select {
	case <-ctx.Done():
		return
	case <-d.overlay.Joined():
	}
	d.awaitNeighbors(ctx, func(l *link) <-chan struct{} {
		if nameOrPattern == "" || name.IsPattern(nameOrPattern) {
			return l.compare(false)
		}
		return l.lookUp(nameOrPattern)
	})
	select { // Just after joining, the links may not have been there to ask.
	case <-ctx.Done():
	case <-d.synced:
	}
}

// awaitNeighbors starts a round with each online neighbour, and waits for them all.
func (d *Directory) awaitNeighbors(ctx context.Context, start func(*link) <-chan struct{}) {
	rounds := make(map[*link]<-chan struct{})
	for _, l := range d.currentLinks() {
		if !d.overlay.Offline(l.peer) {
			rounds[l] = start(l)
		}
	}
	for l, done := range rounds {
		select {
		case <-done:
		case <-l.closed:
		case <-ctx.Done():
			return
		}
	}
}
