// Package store keeps a peer's data directory: its keys, the batches that it
// holds, and small records for other packages. docs/storage.md describes the files.
//
// Writes are queued with Submit and committed in groups by Run. What a feed's
// Holding says is held can be read; whatever turns out damaged is removed from
// it, so that it is fetched again. All methods are safe for concurrent use.
package store

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/gofrs/flock"
	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"

	"github.com/peerd-net/peerd/internal/feed"
	"github.com/peerd-net/peerd/internal/store/kv"
	"github.com/peerd-net/peerd/internal/wake"
)

var (
	// ErrFull reports that nothing was stored for lack of room.
	ErrFull = kv.ErrFull
	// ErrDamaged reports data that fails its checks.
	ErrDamaged = kv.ErrDamaged
	// ErrClosed reports a use of the store after Run has ended.
	ErrClosed = errors.New("the store is closed: the peer is shutting down")
)

// Config configures Open.
type Config struct {
	Dir string
	// MaxBytes bounds the batches held; 0 leaves only the disk's own bound.
	MaxBytes int64
	Logger   *slog.Logger
	Metrics  prometheus.Registerer
}

// Store is an open data directory.
type Store struct {
	cfg      Config
	log      *slog.Logger
	metrics  *metrics
	lock     *flock.Flock
	identity ed25519.PrivateKey
	onChange func([]*feed.Holding)

	keyMu      sync.Mutex
	networkKey []byte

	queue queue
	feeds feedTable
	space accounts
	clock clock
	// indexSuspect asks the maintainer to check the index.
	indexSuspect atomic.Bool

	// writing admits one writer to db. It is taken before using.
	writing sync.Mutex
	// using is shared by the readers of db. Replacing db takes both locks.
	using sync.RWMutex
	db    *kv.DB // Nil once closed.
	dbDir string
	// unindexed was held until its keys went missing. It belongs to the writer.
	unindexed map[feed.ID]feed.Ranges
	notebook  notebook
}

// Open locks the data directory, creating it if needed, and loads the holdings.
// A database too damaged to open is set aside, and what verifies is carried over.
func Open(cfg Config) (*Store, error) {
	s := newStore(cfg, filepath.Join(cfg.Dir, databaseName))
	var err error
	if s.lock, err = lockDir(cfg.Dir); err != nil {
		return nil, err
	}
	if err = s.loadFiles(); err == nil {
		err = s.openOrRebuild()
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("open data directory %s: %w", cfg.Dir, err), s.notebook.close(), s.lock.Close())
	}
	s.metrics.register(cfg.Metrics, s)
	return s, nil
}

func newStore(cfg Config, dbDir string) *Store {
	s := &Store{cfg: cfg, log: cfg.Logger, metrics: newMetrics(), dbDir: dbDir, unindexed: map[feed.ID]feed.Ranges{}}
	if s.log == nil {
		s.log = slog.New(slog.DiscardHandler)
	}
	s.space.moreGarbage = wake.New()
	s.queue.changed.L = &s.queue.mu
	return s
}

// OnChange sets the function that receives every changed holding, in commit
// order. Set it before Run. It must not block, and of the store may use only
// Submit, Reserve, Usage and the holdings.
func (s *Store) OnChange(notify func(changed []*feed.Holding)) {
	s.writing.Lock()
	defer s.writing.Unlock()
	s.onChange = notify
}

// Run commits, scrubs and reclaims space until ctx ends, then commits what is
// still queued. It returns early, with the cause, if the disk fails a write.
func (s *Store) Run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.commitLoop(ctx) })
	group.Go(func() error { return s.maintainLoop(ctx) })
	group.Go(func() error { return s.scrubLoop(ctx) })
	return group.Wait()
}

// Close releases the data directory. Call it after Run has returned.
func (s *Store) Close() error {
	s.queue.close()
	for _, pending := range s.queue.take() {
		pending.finish(ErrClosed)
	}
	s.writing.Lock()
	defer s.writing.Unlock()
	s.using.Lock()
	defer s.using.Unlock()
	err := errors.Join(s.closeDatabase(), s.notebook.close())
	if s.lock != nil {
		err = errors.Join(err, s.lock.Close())
	}
	return err
}

// view runs read with the database held open. It must not nest.
func (s *Store) view(read func(*kv.DB) error) error {
	s.using.RLock()
	defer s.using.RUnlock()
	if s.db == nil {
		return ErrClosed
	}
	return read(s.db)
}

// update runs write as the only writer.
func (s *Store) update(write func() error) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	if s.db == nil {
		return ErrClosed
	}
	return write()
}
