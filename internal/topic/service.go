package topic

import (
	"context"
	"crypto/ed25519"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/peerd-net/peerd/api"
	"github.com/peerd-net/peerd/internal/directory"
	"github.com/peerd-net/peerd/internal/replication"
	"github.com/peerd-net/peerd/internal/store"
	"github.com/peerd-net/peerd/internal/wire"
)

// syncPatience is how long a peer that just started waits for the directory
// before it answers from what it knows alone.
const syncPatience = 2 * time.Second

// Config holds what a Service depends on.
type Config struct {
	Key        ed25519.PrivateKey
	Store      *store.Store
	Directory  *directory.Directory
	Replicator *replication.Replicator
	Placer     replication.Placer
	// GapPatience is how long a read waits for messages that no reachable peer has.
	GapPatience time.Duration
	Logger      *slog.Logger
	Metrics     prometheus.Registerer
}

// Service is a peer's topics as its users see them. It is safe for concurrent use.
type Service struct {
	Config
	self      peer.ID
	publisher *publisher
	draining  atomic.Bool

	published, delivered prometheus.Counter
	gaps                 *prometheus.CounterVec
	publishSeconds       prometheus.Histogram

	mu sync.Mutex
	// following is the reads that pick up topics created later.
	following map[*read]struct{}
	consumers map[string]*consumerUse
}

// New registers with the directory, so it must come before that runs.
func New(cfg Config) *Service {
	metrics := promauto.With(cfg.Metrics)
	s := &Service{
		Config: cfg, self: wire.PeerID(cfg.Key.Public().(ed25519.PublicKey)),
		following: map[*read]struct{}{}, consumers: map[string]*consumerUse{},
		published: metrics.NewCounter(prometheus.CounterOpts{
			Name: "peerd_messages_published_total", Help: "Messages that clients published through this peer.",
		}),
		delivered: metrics.NewCounter(prometheus.CounterOpts{
			Name: "peerd_messages_delivered_total", Help: "Messages that this peer delivered to readers.",
		}),
		gaps: metrics.NewCounterVec(prometheus.CounterOpts{
			Name: "peerd_gaps_total", Help: "Gap events that this peer sent to readers.",
		}, []string{"reason"}),
		publishSeconds: metrics.NewHistogram(prometheus.HistogramOpts{
			Name: "peerd_publish_duration_seconds", Help: "Time from accepting a publish to answering it.",
			Buckets: prometheus.ExponentialBuckets(0.00025, 2, 16),
		}),
	}
	s.publisher = newPublisher(s)
	if cfg.Metrics != nil {
		cfg.Metrics.MustRegister(lagCollector{s})
	}
	cfg.Directory.OnChange(s.topicChanged)
	return s
}

// Run publishes until ctx ends. Requests that were not yet stored are then refused.
func (s *Service) Run(ctx context.Context) error {
	s.publisher.run(ctx)
	return nil
}

// Submit takes requests in order. It never blocks.
func (s *Service) Submit(requests ...Publish) { s.publisher.submit(requests) }

// SetDraining refuses new messages, so that a drained peer stays safe to wipe.
func (s *Service) SetDraining(draining bool) { s.draining.Store(draining) }

// Publishing reports whether any request is still unanswered.
func (s *Service) Publishing() bool { return s.publisher.admitted.Load() > 0 }

func (s *Service) awaitDirectory(ctx context.Context) {
	select {
	case <-s.Replicator.Ready():
		return
	default:
	}
	ctx, cancel := context.WithTimeout(ctx, syncPatience)
	defer cancel()
	select {
	case <-s.Replicator.Ready():
	case <-ctx.Done():
	}
}

// problem turns an error from the layers below into one for users.
func problem(err error) error {
	var known *api.Problem
	switch {
	case err == nil, errors.As(err, &known):
		return err
	case errors.Is(err, store.ErrFull):
		return api.Errorf(api.CodeStorageFull, "nothing was stored: %v", err)
	case errors.Is(err, directory.ErrTooManyTopics):
		return api.Errorf(api.CodeTooManyTopics, "%v", err)
	case errors.Is(err, directory.ErrInvalid):
		return api.Errorf(api.CodeInvalid, "%v", err)
	case errors.Is(err, store.ErrClosed):
		return errStopping
	}
	return api.Errorf(api.CodeInternal, "%v; see this peer's log", err)
}

var errStopping = api.Errorf(api.CodeUnavailable, "this peer is shutting down and stored nothing; retry, or use another peer")
