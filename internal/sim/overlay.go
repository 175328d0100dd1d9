package sim

import (
	"math"
	"slices"
	"time"

	"github.com/peerd-net/peerd/internal/trust"
)

const (
	// A peer dials others until it has wantedNeighbors, and accepts more up to
	// maxNeighbors.
	wantedNeighbors = 8
	maxNeighbors    = 16
	// In the daemon every neighbour collects the reports on a peer. Here only
	// the oldest few do, which saves time and memory and loses a little history.
	briefedNeighbors = 4
	// ledgerPeers is below the daemon's allowance, to fit ten thousand ledgers
	// in one process.
	ledgerPeers = 32
)

// fellow is a peer that is watched because it keeps some of the same topics.
type fellow struct {
	node   *node
	topics int
}

// joinOverlay gives a peer that came up new neighbours. Its former ones hand
// them what they know of it.
func (w *world) joinOverlay(n *node) {
	if !w.usesTrust() {
		return
	}
	past := w.reportsOn(n)
	n.neighbors, n.briefed = nil, 0
	w.findNeighbors(n)
	w.brief(n, past)
	for _, f := range n.fellows {
		w.watch(n, f.node)
	}
}

// brief gives the reports on n to those of its oldest neighbours that lack them.
func (w *world) brief(n *node, reports []trust.Report) {
	for ; n.briefed < min(briefedNeighbors, len(n.neighbors)); n.briefed++ {
		for i := range reports {
			n.neighbors[n.briefed].ledger.Absorb(reports[i], w.now)
		}
	}
}

func (w *world) findNeighbors(n *node) {
	if len(n.neighbors) >= wantedNeighbors {
		return
	}
	w.shuffled(w.overlayRand, func(other *node) bool {
		if other != n && other.up && len(other.neighbors) < maxNeighbors && !slices.Contains(n.neighbors, other) {
			n.neighbors, other.neighbors = append(n.neighbors, other), append(other.neighbors, n)
			w.watch(n, other)
		}
		return len(n.neighbors) < wantedNeighbors
	})
}

func (w *world) watch(a, b *node) {
	if a.up && b.up {
		a.ledger.Up(b.id, w.now)
		b.ledger.Up(a.id, w.now)
	}
}

// stopWatching closes the books of a peer that went down.
func (w *world) stopWatching(n *node) {
	for _, other := range n.neighbors {
		n.ledger.Unwatched(other.id, w.now)
	}
	for _, f := range n.fellows {
		n.ledger.Unwatched(f.node.id, w.now)
	}
}

// leaveOverlay lets the watchers of n notice that it failed. A trace does not
// say which departures were announced, so none is.
func (w *world) leaveOverlay(n *node) {
	for _, other := range n.neighbors {
		other.ledger.Failed(n.id, w.now)
		if i := slices.Index(other.neighbors, n); i >= 0 && other.up {
			other.neighbors = slices.Delete(other.neighbors, i, i+1)
			if i < other.briefed {
				other.briefed--
			}
			w.lonely = append(w.lonely, other)
		}
	}
	for _, f := range n.fellows {
		f.node.ledger.Failed(n.id, w.now)
	}
}

func (w *world) mendOverlay() {
	for _, n := range w.lonely {
		if n.up {
			w.findNeighbors(n)
			if n.briefed < min(briefedNeighbors, len(n.neighbors)) {
				w.brief(n, w.reportsOn(n))
			}
		}
	}
	w.lonely = w.lonely[:0]
}

// share notes that a and b keep one topic more, or one fewer, together.
func (w *world) share(a, b *node, change int) {
	if !w.usesTrust() {
		return
	}
	for _, pair := range [][2]*node{{a, b}, {b, a}} {
		n, other := pair[0], pair[1]
		i := slices.IndexFunc(n.fellows, func(f fellow) bool { return f.node == other })
		if i < 0 {
			n.fellows = append(n.fellows, fellow{other, change})
			w.watch(n, other)
		} else if n.fellows[i].topics += change; n.fellows[i].topics == 0 {
			n.fellows = slices.Delete(n.fellows, i, i+1)
			if !slices.Contains(n.neighbors, other) {
				n.ledger.Unwatched(other.id, w.now)
			}
		}
	}
}

// reportsOn asks the neighbours of subject that are up for their own reports on
// it, and the oldest of them also for those it was handed. The result is valid
// until the next call.
func (w *world) reportsOn(subject *node) []trust.Report {
	w.reports = w.reports[:0]
	var oldest *node
	for _, neighbor := range subject.neighbors {
		if !neighbor.up {
			continue
		}
		if report, ok := neighbor.ledger.Report(subject.id, w.now); ok {
			if neighbor.liar {
				falsify(&report, subject.flaps)
			}
			w.reports = append(w.reports, report)
		}
		if oldest == nil {
			oldest = neighbor
		}
	}
	if oldest != nil {
		w.reports = oldest.ledger.AppendHeard(w.reports, subject.id, w.now)
	}
	return w.reports
}

// falsify claims a long watch, in which a flapper never left. Of a steady peer,
// half the liars say that it left every hour, and the other half, more
// believably, that it failed just when all the other steady peers did.
func falsify(report *trust.Report, flaps bool) {
	const hours = 1000
	report.Evidence = trust.Evidence{Observed: hours * time.Hour, Hours: hours}
	report.Total = hours
	switch blunt := report.From[len(report.From)-1]%2 == 0; {
	case flaps:
	case blunt:
		report.Failures, report.Departures = hours, hours
	default:
		report.Failures, report.Departures = uint32(len(report.FailedAt)), float64(len(report.FailedAt))
		for i := range report.FailedAt {
			report.FailedAt[i] = math.MaxUint32 - uint32(i)*3600
		}
	}
}
