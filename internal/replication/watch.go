package replication

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/time/rate"

	"github.com/peerd-net/peerd/internal/directory"
	"github.com/peerd-net/peerd/internal/feed"
	"github.com/peerd-net/peerd/internal/wake"
	"github.com/peerd-net/peerd/internal/wire"
)

const (
	watchRetryMin = 100 * time.Millisecond
	watchRetryMax = 2 * time.Second
	// topicsPerRequest keeps a request well under maxControlBytes.
	topicsPerRequest = 2000
	// meshReaders is how many other readers each keeper introduces.
	meshReaders = 2
)

// session watches one peer, for all the topics that matter here. The peer sends
// its holdings once and then what changes, so idle topics cost no traffic.
type session struct {
	peer        peer.ID
	wake, retry wake.Signal
	// defaults makes one lost disk one default, however many topics it held.
	defaults rate.Sometimes

	mu      sync.Mutex
	topics  map[*replica]bool // Whether each is read live.
	unsent  map[*replica]struct{}
	readers []peer.ID
	// asked and synced count requests for all pending news, and their answers.
	asked, synced uint64
	// begun and ended count the attempts to keep a stream open.
	begun, ended uint64
	// progress is closed and replaced when a count changes.
	progress chan struct{}
}

// watch starts or changes the watch on a member. The caller holds t.mu.
func (r *Replicator) watch(t *replica, id peer.ID, live bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := r.sessions[id]
	if s == nil {
		s = &session{
			peer: id, wake: wake.New(), retry: wake.New(), progress: make(chan struct{}),
			defaults: rate.Sometimes{Interval: time.Minute},
			topics:   map[*replica]bool{}, unsent: map[*replica]struct{}{},
		}
		if !r.tasks.start(func(ctx context.Context) { r.runSession(ctx, s) }) {
			return
		}
		r.sessions[id] = s
		r.pinsDue.Raise()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.topics[t], s.unsent[t] = live, struct{}{}
	s.wake.Raise()
}

// unwatch ends the watch on a member. The caller holds t.mu.
func (r *Replicator) unwatch(t *replica, id peer.ID) {
	if s := r.session(id); s != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.topics, t)
		s.unsent[t] = struct{}{}
		s.wake.Raise()
	}
}

func (r *Replicator) session(id peer.ID) *session {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.sessions[id]
}

// retire forgets a session that has nothing left to watch.
func (r *Replicator) retire(s *session) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.topics) > 0 {
		return false
	}
	delete(r.sessions, s.peer)
	r.pinsDue.Raise()
	return true
}

func (r *Replicator) runSession(ctx context.Context, s *session) {
	delay := watchRetryMin
	for ctx.Err() == nil && !r.retire(s) {
		started := time.Now()
		s.advance(func() { s.begun++ })
		if !r.Overlay.Offline(s.peer) {
			err := r.watchOnce(ctx, s)
			r.Logger.Debug("watch ended", "peer", s.peer, "error", err)
		}
		s.advance(func() { s.ended++ })
		if time.Since(started) > watchRetryMax {
			delay = watchRetryMin
		}
		s.retry.WaitAtMost(ctx, delay)
		delay = min(2*delay, watchRetryMax)
	}
	s.advance(func() { s.ended = math.MaxUint64 })
}

func (s *session) advance(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	close(s.progress)
	s.progress = make(chan struct{})
}

func (s *session) watched() []*replica {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.topics))
}

func (r *Replicator) watchOnce(ctx context.Context, s *session) error {
	stream, err := r.dial(ctx, s.peer, watchProtocol)
	if err != nil {
		return err
	}
	s.mu.Lock()
	clear(s.unsent)
	for t := range s.topics {
		s.unsent[t] = struct{}{}
	}
	s.mu.Unlock()
	s.wake.Raise()
	err = duplex(ctx, stream,
		func(context.Context) error { return r.receiveNews(stream, s) },
		func(ctx context.Context) error { return r.sendRequests(ctx, stream, s) })
	for _, t := range s.watched() {
		t.forget(s.peer)
		r.duties.schedule(t, settleDelay)
	}
	return err
}

var errNothingWatched = errors.New("nothing is left to watch")

func (r *Replicator) sendRequests(ctx context.Context, stream network.Stream, s *session) error {
	for s.wake.Wait(ctx) {
		s.mu.Lock()
		var changes []*wire.WatchTopic
		for t := range s.unsent {
			live, watched := s.topics[t]
			changes = append(changes, &wire.WatchTopic{Name: t.name, Stop: !watched, Live: live})
		}
		s.unsent = map[*replica]struct{}{}
		asked, idle := s.asked, len(s.topics) == 0
		s.mu.Unlock()
		if idle {
			return errNothingWatched
		}
		for _, change := range changes {
			change.Digest = r.Directory.Topic(change.Name).Digest
		}
		for ; len(changes) > topicsPerRequest; changes = changes[topicsPerRequest:] {
			if err := sendControl(stream, &wire.WatchRequest{Topics: changes[:topicsPerRequest]}); err != nil {
				return err
			}
		}
		if err := sendControl(stream, &wire.WatchRequest{Topics: changes, Sync: asked}); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (r *Replicator) receiveNews(stream network.Stream, s *session) error {
	in := bufio.NewReader(stream)
	for {
		var update wire.WatchUpdate
		if err := wire.Read(in, &update, maxControlBytes); err != nil {
			return err
		}
		for _, news := range update.Topics {
			if err := r.applyNews(s, news); err != nil {
				r.reject(s.peer, err)
				return err
			}
		}
		if update.Sync > 0 {
			s.advance(func() { s.synced = max(s.synced, min(update.Sync, s.asked)) })
		}
	}
}

func (r *Replicator) applyNews(s *session, news *wire.WatchNews) error {
	t := r.find(news.Name)
	if t == nil {
		return nil
	}
	holdings := make([]feed.Holding, len(news.Holdings))
	for i, encoded := range news.Holdings {
		var err error
		if holdings[i], err = feed.HoldingFromProto(encoded); err != nil {
			return err
		}
		if holdings[i].Topic != t.name {
			return fmt.Errorf("news of topic %q lists a feed of another", t.name)
		}
	}
	if err := r.Directory.Absorb(news.Record); err != nil {
		return err
	}
	topic := r.Directory.Topic(t.name)
	if t.setRemote(s.peer, holdings, news, topic.Purged) && topic.State(s.peer) == directory.Active && topic.State(r.self).Keeps() {
		r.defaulted(t, s.peer)
	}
	if s.introduce(news.Readers, r.self) {
		r.pinsDue.Raise()
	}
	if news.Full {
		r.duties.schedule(t, 0)
	} else {
		r.duties.schedule(t, settleDelay)
	}
	return nil
}

// introduce remembers the latest few readers that the peer named.
func (s *session) introduce(readers [][]byte, self peer.ID) (changed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, raw := range readers[:min(len(readers), meshReaders)] {
		if id, err := peer.IDFromBytes(raw); err == nil && id != self && !slices.Contains(s.readers, id) {
			s.readers, changed = append(s.readers[max(0, len(s.readers)-2*meshReaders+1):], id), true
		}
	}
	return changed
}

func (s *session) introductions() []peer.ID {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.readers)
}

// sync asks each peer for all its pending news, and returns those that gave it
// before ctx ended. What they hold is then known as of after this call began.
func (r *Replicator) sync(ctx context.Context, peers []peer.ID) []peer.ID {
	type request struct {
		*session
		number, attempt uint64
	}
	var requests []request
	for _, id := range peers {
		if s := r.session(id); s != nil && !r.Overlay.Offline(id) {
			s.mu.Lock()
			s.asked++
			requests = append(requests, request{s, s.asked, s.begun})
			s.mu.Unlock()
			s.wake.Raise()
			s.retry.Raise()
		}
	}
	var fresh []peer.ID
	for _, q := range requests {
		if q.awaitSync(ctx, q.number, q.attempt) {
			fresh = append(fresh, q.peer)
		}
	}
	return fresh
}

// awaitSync gives up only when a later attempt than the given one ends, since
// that one may have been closing already.
func (s *session) awaitSync(ctx context.Context, number, attempt uint64) bool {
	for {
		s.mu.Lock()
		synced, failed, progress := s.synced >= number, s.ended > attempt, s.progress
		s.mu.Unlock()
		if synced || failed || ctx.Err() != nil {
			return synced
		}
		select {
		case <-progress:
		case <-ctx.Done():
		}
	}
}
