package replication

import (
	"bufio"
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peerd-net/peerd/internal/directory"
	"github.com/peerd-net/peerd/internal/name"
	"github.com/peerd-net/peerd/internal/wake"
	"github.com/peerd-net/peerd/internal/wire"
)

const (
	// newsDelay gathers changes, and lets a push or gossip arrive before the news of it.
	newsDelay = 100 * time.Millisecond
	// holdingsPerUpdate is where an update is cut.
	holdingsPerUpdate = 2000
)

// notifier tells one watching peer what changes in this peer's holdings.
type notifier struct {
	peer         peer.ID
	stop         context.CancelFunc
	wake, urgent wake.Signal

	mu     sync.Mutex
	topics map[*replica]*subscription
	dirty  map[*replica]*subscription
	sync   uint64
}

// subscription is replaced whenever the watcher asks anew. Its last three fields
// belong to the sending goroutine.
type subscription struct {
	live    bool
	started bool
	version uint64
	digest  uint64
}

// changed is called with t.mu held. What is too large to gossip is urgent for live readers.
func (n *notifier) changed(t *replica, large bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	sub := n.topics[t]
	if sub == nil {
		return
	}
	if n.dirty[t] == nil {
		n.dirty[t] = sub
		n.wake.Raise()
	}
	if large && sub.live {
		n.urgent.Raise()
	}
}

func (r *Replicator) serveWatch(ctx context.Context, stream network.Stream) error {
	n := &notifier{
		peer: stream.Conn().RemotePeer(), wake: wake.New(), urgent: wake.New(),
		topics: map[*replica]*subscription{}, dirty: map[*replica]*subscription{},
	}
	ctx, n.stop = context.WithCancel(ctx)
	defer n.stop()
	// A peer has one watch at a time, which bounds what it can make this one remember.
	r.mu.Lock()
	if earlier := r.notifiers[n.peer]; earlier != nil {
		earlier.stop()
	}
	r.notifiers[n.peer] = n
	r.mu.Unlock()
	err := duplex(ctx, stream,
		func(context.Context) error { return r.receiveRequests(stream, n) },
		func(ctx context.Context) error { return r.sendNews(ctx, stream, n) })
	n.mu.Lock()
	watched := slices.Collect(maps.Keys(n.topics))
	n.mu.Unlock()
	for _, t := range watched {
		n.subscribe(t, nil)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.notifiers[n.peer] == n {
		delete(r.notifiers, n.peer)
	}
	return err
}

func (r *Replicator) receiveRequests(stream network.Stream, n *notifier) error {
	in := bufio.NewReader(stream)
	var sync uint64
	for {
		var request wire.WatchRequest
		if err := wire.Read(in, &request, maxControlBytes); err != nil {
			return err
		}
		for _, topic := range request.Topics {
			if err := r.checkWatchable(topic.Name); err != nil {
				r.reject(n.peer, err)
				return err
			}
			if topic.Stop {
				n.subscribe(r.replica(topic.Name), nil)
			} else {
				n.subscribe(r.replica(topic.Name), &subscription{live: topic.Live, digest: topic.Digest})
			}
		}
		if request.Sync > sync {
			sync = request.Sync
			n.mu.Lock()
			n.sync = sync
			n.mu.Unlock()
			n.urgent.Raise()
		}
		n.wake.Raise()
	}
}

func (r *Replicator) checkWatchable(topic string) error {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if r.replicas[topic] == nil && len(r.replicas) >= maxReplicas {
		return errors.New("a peer watches more topics than the directory can hold")
	}
	return name.CheckTopic(topic)
}

// subscribe starts the news of a topic afresh, or with nil ends it.
func (n *notifier) subscribe(t *replica, sub *subscription) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.notifiers = slices.DeleteFunc(t.notifiers, func(other *notifier) bool { return other == n })
	n.mu.Lock()
	defer n.mu.Unlock()
	if sub == nil {
		delete(n.topics, t)
		delete(n.dirty, t)
		return
	}
	t.notifiers = append(t.notifiers, n)
	n.topics[t], n.dirty[t] = sub, sub
}

func (r *Replicator) sendNews(ctx context.Context, stream network.Stream, n *notifier) error {
	for n.wake.Wait(ctx) && n.urgent.WaitAtMost(ctx, newsDelay) {
		n.mu.Lock()
		dirty, sync := n.dirty, n.sync
		n.dirty, n.sync = map[*replica]*subscription{}, 0
		n.mu.Unlock()
		update, holdings := &wire.WatchUpdate{}, 0
		for t, sub := range dirty {
			for _, news := range split(r.news(t, n, sub)) {
				update.Topics, holdings = append(update.Topics, news), holdings+1+len(news.Holdings)
				if holdings >= holdingsPerUpdate {
					if err := sendControl(stream, update); err != nil {
						return err
					}
					update, holdings = &wire.WatchUpdate{}, 0
				}
			}
		}
		if update.Sync = sync; sync > 0 || len(update.Topics) > 0 {
			if err := sendControl(stream, update); err != nil {
				return err
			}
		}
	}
	return ctx.Err()
}

func (r *Replicator) news(t *replica, n *notifier, sub *subscription) *wire.WatchNews {
	news := &wire.WatchNews{Name: t.name, Full: !sub.started}
	t.mu.Lock()
	for f := range t.changedSince(sub.version) {
		if f.localChanged > sub.version {
			news.Holdings = append(news.Holdings, f.local.Proto())
		}
	}
	releasing := t.releasing
	if news.Full && sub.live {
		news.Readers = t.otherReaders(n)
	}
	sub.started, sub.version = true, t.version
	t.mu.Unlock()
	// Read after the holdings, so that it includes any purge that shrank them.
	topic := r.Directory.Topic(t.name)
	news.Confirms = topic.State(r.self) == directory.Active && !releasing
	if topic.Digest != sub.digest {
		sub.digest, news.Record = topic.Digest, r.Directory.Record(t.name)
	}
	return news
}

// split cuts the news of a topic with many feeds into parts that fit an update.
func split(news *wire.WatchNews) []*wire.WatchNews {
	parts := []*wire.WatchNews{news}
	for len(news.Holdings) > holdingsPerUpdate {
		rest := &wire.WatchNews{Name: news.Name, Confirms: news.Confirms, Holdings: news.Holdings[holdingsPerUpdate:]}
		news.Holdings, news.More = news.Holdings[:holdingsPerUpdate], true
		parts, news = append(parts, rest), rest
	}
	return parts
}

// otherReaders picks live watchers for a new one to gossip with. The caller holds t.mu.
func (t *replica) otherReaders(except *notifier) [][]byte {
	var readers [][]byte
	for _, i := range rand.Perm(len(t.notifiers)) {
		n := t.notifiers[i]
		n.mu.Lock()
		live := n.topics[t].live
		n.mu.Unlock()
		if live && n != except && len(readers) < meshReaders {
			readers = append(readers, []byte(n.peer))
		}
	}
	return readers
}
