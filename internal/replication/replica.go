package replication

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peerd-net/peerd/internal/feed"
	"github.com/peerd-net/peerd/internal/wire"
)

// replica is all that this peer knows of one topic's data, here and elsewhere.
type replica struct {
	name  string
	owner *Replicator
	duty  dutyState // Guarded by the duty queue.

	mu    sync.Mutex
	feeds map[feed.ID]*feedState
	// newest heads the feeds in order of change, so that catching up with the
	// changes since some version costs only what changed.
	newest  *feedState
	version uint64
	clock   uint64 // The highest Lamport clock heard of.
	bytes   int64  // Payload held here.

	watching  []source    // The members that this peer watches.
	notifiers []*notifier // The peers that watch this one.
	views     []*View
	wantedAt  time.Time // When a reader or publisher last needed the members' holdings.

	leaveGossip func()
	// releasing stops this peer from vouching for a copy while it may drop it.
	releasing bool
	// stranded reports that a push failed, so the keepers have to fetch.
	stranded bool
	caughtUp bool
	kept     bool
}

// source is a watched member.
type source struct {
	peer peer.ID
	live bool
	// started is set by the first part of its holdings, answered by the last.
	started, answered bool
	confirms          bool
	// vouched is what it confirmed before contact broke, until it has answered again.
	vouched map[feed.ID]feed.Ranges
}

// feedState is what is known of one feed.
type feedState struct {
	header feed.Header
	id     feed.ID
	local  *feed.Holding // Never nil.
	remote []remoteHolding
	// cached is batches in memory, ascending. loose is those among them that can
	// be read although they are not held.
	cached []*feed.Batch
	loose  feed.Ranges
	// seen is this peer's vector clock entry: nothing beyond it was delivered here.
	seen uint64
	// high is the highest sequence heard of, and never falls.
	high     uint64
	pushedAt time.Time

	exposedFrom  uint64
	exposedSince time.Time

	changed, localChanged, seenChanged uint64
	older, newer                       *feedState
}

type remoteHolding struct {
	peer          peer.ID
	held, expired feed.Ranges
	lapsed        uint64
	bytes         int64
}

// handled is what the peer has or has had until it expired.
func (h remoteHolding) handled() feed.Ranges { return h.held.Union(h.expired) }

// accountsFor reports whether each of the messages is still held, or has expired or been purged.
func (h remoteHolding) accountsFor(messages feed.Ranges, purged uint64) bool {
	return h.handled().Union(feed.Span(1, max(purged, h.lapsed))).Covers(messages)
}

var nothingHeld = &feed.Holding{}

// feed returns a feed's state, adding it if it is new. The caller holds mu.
func (t *replica) feed(id feed.ID, header *feed.Header) *feedState {
	f := t.feeds[id]
	if f != nil {
		return f
	}
	f = &feedState{header: *header, id: id, local: nothingHeld}
	f.header.Topic = t.name // Shares the string.
	if t.feeds == nil {
		t.feeds = map[feed.ID]*feedState{}
	}
	t.feeds[id] = f
	t.owner.mu.Lock()
	t.owner.headers[id] = &f.header
	t.owner.mu.Unlock()
	return f
}

// touch records a change to f and wakes the readers. The caller holds mu.
func (t *replica) touch(f *feedState) {
	t.version++
	f.changed = t.version
	if t.newest != f {
		if f.newer != nil {
			f.newer.older = f.older
		}
		if f.older != nil {
			f.older.newer = f.newer
		}
		if t.newest != nil {
			t.newest.newer = f
		}
		f.older, f.newer, t.newest = t.newest, nil, f
	}
	t.wakeViews()
}

func (t *replica) wakeViews() {
	for _, view := range t.views {
		view.wake()
	}
}

// changedSince yields the feeds that changed after version. The caller holds mu.
func (t *replica) changedSince(version uint64) func(yield func(*feedState) bool) {
	return func(yield func(*feedState) bool) {
		for f := t.newest; f != nil && f.changed > version && yield(f); {
			f = f.older
		}
	}
}

// see advances the vector clock. The caller holds mu and has just touched f.
func (t *replica) see(f *feedState, seq, clock uint64) {
	if seq > f.seen {
		f.seen, f.seenChanged = seq, t.version
	}
	f.high, t.clock = max(f.high, seq), max(t.clock, clock)
}

func (t *replica) setLocal(holding *feed.Holding) {
	t.mu.Lock()
	defer t.mu.Unlock()
	f := t.feed(holding.ID, &holding.Header)
	added := holding.Bytes - f.local.Bytes
	t.bytes += added
	f.local = holding
	t.touch(f)
	t.see(f, holding.High, holding.Clock)
	f.localChanged = t.version
	for _, n := range t.notifiers {
		n.changed(t, added > maxGossipBytes/2)
	}
}

// announce tells watchers and readers that the topic's record or this peer's part in it changed.
func (t *replica) announce() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, n := range t.notifiers {
		n.changed(t, false)
	}
	t.wakeViews()
}

// source finds a watched member. The caller holds mu.
func (t *replica) source(id peer.ID) *source {
	for i := range t.watching {
		if t.watching[i].peer == id {
			return &t.watching[i]
		}
	}
	return nil
}

// setRemote takes in a watched member's news. It reports whether the member lost
// messages that it had confirmed, and that were not expired or purged.
func (t *replica) setRemote(from peer.ID, holdings []feed.Holding, news *wire.WatchNews, purged map[feed.ID]uint64) (lost bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	src := t.source(from)
	if src == nil || !news.Full && !src.started {
		return false
	}
	if news.Full {
		src.started, src.answered = true, false
		t.dropRemote(from)
	}
	for i := range holdings {
		h := &holdings[i]
		f := t.feed(h.ID, &h.Header)
		now := remoteHolding{peer: from, held: h.Held, expired: h.Expired, lapsed: h.Lapsed, bytes: h.Bytes}
		if before := f.remoteOf(from); before == nil {
			f.remote = append(f.remote, now)
		} else {
			lost = lost || !now.accountsFor(before.held, purged[h.ID])
			*before = now
		}
		f.high, t.clock = max(f.high, h.High, h.Held.Last()), max(t.clock, h.Clock)
		t.touch(f)
	}
	lost = lost && src.confirms && news.Confirms
	if !news.More {
		for id, held := range src.vouched {
			lost = lost || !cmp.Or(t.feeds[id].remoteOf(from), &remoteHolding{}).accountsFor(held, purged[id])
		}
		src.vouched = nil
	}
	src.answered, src.confirms = src.answered || !news.More, news.Confirms
	t.wakeViews()
	return lost
}

// forget drops what a member said, since it can no longer be reached.
func (t *replica) forget(id peer.ID) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if src := t.source(id); src != nil {
		if src.confirms && src.answered {
			src.vouched = t.heldBy(id)
		}
		src.started, src.answered, src.confirms = false, false, false
	}
	t.dropRemote(id)
	t.wakeViews()
}

func (t *replica) heldBy(id peer.ID) map[feed.ID]feed.Ranges {
	held := map[feed.ID]feed.Ranges{}
	for _, f := range t.feeds {
		if h := f.remoteOf(id); h != nil && len(h.held) > 0 {
			held[f.id] = h.held
		}
	}
	return held
}

func (t *replica) dropRemote(id peer.ID) {
	for _, f := range t.feeds {
		if f.remoteOf(id) != nil {
			f.remote = slices.DeleteFunc(f.remote, func(h remoteHolding) bool { return h.peer == id })
			t.touch(f)
		}
	}
}

func (f *feedState) remoteOf(id peer.ID) *remoteHolding {
	for i := range f.remote {
		if f.remote[i].peer == id {
			return &f.remote[i]
		}
	}
	return nil
}

func (f *feedState) extent() feed.Extent {
	e := feed.Extent{
		Header: f.header, ID: f.id, High: f.high,
		Available: f.local.Held, Expired: f.local.Expired.Union(feed.Span(1, f.local.Lapsed)),
	}
	if len(f.loose) > 0 {
		e.Available = e.Available.Union(f.loose.Intersect(feed.Span(1, f.seen)))
	}
	for _, h := range f.remote {
		if !e.Available.Covers(h.held) {
			e.Available = e.Available.Union(h.held)
		}
		e.Expired = e.Expired.Union(h.expired).Union(feed.Span(1, h.lapsed))
	}
	e.High = max(e.High, e.Expired.Last())
	return e
}
