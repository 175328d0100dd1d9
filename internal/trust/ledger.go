package trust

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

// Ledger is one peer's evidence on the others.
type Ledger struct {
	cfg     Config
	entries map[peer.ID]*entry
	watched int    // Entries now observed up.
	total   uint32 // Leaves and failures recorded of all peers: the paper's Nh.
	version uint64 // Of the latest report issued.

	recentFailures []failure     // Within the suspicion window, and still down.
	suspectUntil   time.Duration // Failures before this are taken to be our own.
}

// entry is all that a ledger has on one peer.
type entry struct {
	own       Evidence
	firstHand bool // Whether own means anything.
	up        bool
	settled   time.Duration // The time up to which own is accounted.
	touched   time.Duration
	// Others' reports. Age is relative to time zero, so it needs no updating.
	heard, landmarks []Report
}

type failure struct {
	subject peer.ID
	at      time.Duration
}

// NewLedger returns an empty ledger.
func NewLedger(cfg Config) *Ledger {
	cfg.Model = cmp.Or(cfg.Model, Survival)
	cfg.SuspicionWindow = cmp.Or(cfg.SuspicionWindow, 15*time.Second)
	cfg.TimeScale = cmp.Or(cfg.TimeScale, 1)
	cfg.MaxPeers = cmp.Or(cfg.MaxPeers, 512)
	return &Ledger{cfg: cfg, entries: map[peer.ID]*entry{}}
}

// Up starts counting observed time for subject. Repeating it is harmless.
func (l *Ledger) Up(subject peer.ID, now time.Duration) {
	if subject == l.cfg.Self {
		return
	}
	e := l.observe(subject, now)
	if !e.up {
		e.up = true
		l.watched++
	}
	l.recentFailures = slices.DeleteFunc(l.recentFailures, func(f failure) bool { return f.subject == subject })
}

// Unwatched stops counting observed time without blaming subject, as when a
// connection is closed on purpose.
func (l *Ledger) Unwatched(subject peer.ID, now time.Duration) {
	l.stopWatching(subject, now)
}

// Left records an announced shutdown and reports whether it counted. A peer
// departs at most once for each Up.
func (l *Ledger) Left(subject peer.ID, now time.Duration) bool {
	e := l.stopWatching(subject, now)
	if e == nil {
		return false
	}
	e.own.Leaves++
	e.own.Departures++
	l.total++
	return true
}

// Failed records silence, or a restart with no goodbye, and reports whether it
// counted. When most of the watched peers fail together, the likelier cause is
// this peer's own link, so none of those failures is held against them.
func (l *Ledger) Failed(subject peer.ID, now time.Duration) bool {
	e := l.stopWatching(subject, now)
	if e == nil || now < l.suspectUntil {
		return false
	}
	e.own.Failures++
	copy(e.own.FailedAt[1:], e.own.FailedAt[:])
	e.own.FailedAt[0] = l.wallSeconds(now)
	e.own.Departures++
	l.total++

	l.expireFailures(now)
	l.recentFailures = append(l.recentFailures, failure{subject, now})
	if lost := len(l.recentFailures); lost >= 2 && lost > l.watched {
		l.suspectSelf(now)
		return false
	}
	return true
}

// Defaulted records that subject could not serve data it had acknowledged.
func (l *Ledger) Defaulted(subject peer.ID, now time.Duration) {
	if subject == l.cfg.Self {
		return
	}
	e := l.observe(subject, now)
	e.own.Defaults++
	e.own.Departures += defaultPenalty
}

// Peers lists the peers on record, sorted.
func (l *Ledger) Peers() []peer.ID {
	return slices.Sorted(maps.Keys(l.entries))
}

// suspectSelf withdraws the recent failures and ignores those about to follow.
func (l *Ledger) suspectSelf(now time.Duration) {
	for _, f := range l.recentFailures {
		if e := l.entries[f.subject]; e != nil && e.own.Failures > 0 {
			l.settle(e, now)
			e.own.Failures--
			copy(e.own.FailedAt[:], e.own.FailedAt[1:])
			e.own.FailedAt[reportedOutages-1] = 0
			e.own.Departures = max(0, e.own.Departures-fade(l.scaled(now-f.at)))
			l.total--
		}
	}
	l.recentFailures = l.recentFailures[:0]
	l.suspectUntil = now + l.cfg.SuspicionWindow
}

func (l *Ledger) expireFailures(now time.Duration) {
	l.recentFailures = slices.DeleteFunc(l.recentFailures, func(f failure) bool {
		return now-f.at > l.cfg.SuspicionWindow
	})
}

// stopWatching returns subject's entry, or nil if it was not observed up.
func (l *Ledger) stopWatching(subject peer.ID, now time.Duration) *entry {
	e := l.entries[subject]
	if e == nil || !e.up {
		return nil
	}
	l.settle(e, now)
	e.up, e.touched = false, now
	l.watched--
	return e
}

// observe returns subject's entry, ready for a first-hand event.
func (l *Ledger) observe(subject peer.ID, now time.Duration) *entry {
	e := l.touch(subject, now)
	l.settle(e, now)
	e.firstHand = true
	return e
}

func (l *Ledger) touch(subject peer.ID, now time.Duration) *entry {
	e := l.entries[subject]
	if e == nil {
		if len(l.entries)-l.watched >= l.cfg.MaxPeers {
			l.evict()
		}
		e = &entry{settled: now}
		l.entries[subject] = e
	}
	e.touched = now
	return e
}

// evict forgets a quarter of the allowance at once, to spread the cost of the
// scan. Hearsay goes first, so that a flood of reports cannot erase what this
// peer saw for itself.
func (l *Ledger) evict() {
	type idle struct {
		id    peer.ID
		entry *entry
	}
	idlers := make([]idle, 0, len(l.entries))
	for id, e := range l.entries {
		if !e.up {
			idlers = append(idlers, idle{id, e})
		}
	}
	slices.SortFunc(idlers, func(a, b idle) int {
		if a.entry.firstHand != b.entry.firstHand {
			if a.entry.firstHand {
				return 1
			}
			return -1
		}
		return cmp.Or(cmp.Compare(a.entry.touched, b.entry.touched), cmp.Compare(a.id, b.id))
	})
	for _, old := range idlers[:len(idlers)-l.cfg.MaxPeers*3/4] {
		delete(l.entries, old.id)
	}
}

func (l *Ledger) settle(e *entry, now time.Duration) {
	e.own = l.ownEvidence(e, now)
	e.settled = now
}

func (l *Ledger) ownEvidence(e *entry, now time.Duration) Evidence {
	return e.own.after(l.scaled(now-e.settled), e.up)
}

// scaled converts the caller's time into the hours that the models work in.
func (l *Ledger) scaled(d time.Duration) float64 {
	return max(0, float64(d)) / float64(time.Hour) * l.cfg.TimeScale
}
