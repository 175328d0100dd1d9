package trust

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peerd-net/peerd/internal/wire"
)

const (
	// MaxReports bounds the reports that a ledger keeps on one peer.
	MaxReports = maxRecent + maxLandmarks
	// The most recent reports are the ones that set trust.
	maxRecent = 20
	// Landmarks are older reports, kept only for the outages that they date.
	// Neighbours come and go faster than mass outages recur.
	maxLandmarks = 4
)

// Evidence is what one observer saw of one peer.
type Evidence struct {
	Leaves, Failures, Defaults uint32
	// Observed is the time seen up.
	Observed time.Duration
	// Departures and Hours are the same evidence with old events fading, and
	// with each default counted as many departures.
	Departures, Hours float64
	// FailedAt holds the latest failures, in the form of [Outages].
	FailedAt [reportedOutages]uint32
}

// Report is one peer's first-hand evidence on another.
type Report struct {
	From, Subject peer.ID
	// Version grows with each report that From issues, also across restarts.
	Version uint64
	Evidence
	// Total is the leaves and failures that From recorded of all peers.
	Total uint32
	// Age is the time since the report was issued.
	Age time.Duration

	signed *wire.Signed // As received, for passing on.
}

// Report issues this peer's first-hand report on subject, if it has one.
func (l *Ledger) Report(subject peer.ID, now time.Duration) (Report, bool) {
	e := l.entries[subject]
	if e == nil || !e.firstHand {
		return Report{}, false
	}
	l.version++
	return Report{From: l.cfg.Self, Subject: subject, Version: l.version, Evidence: l.ownEvidence(e, now), Total: l.total}, true
}

// AppendHeard appends the reports that others made on subject. They are handed
// to a returning peer's new neighbours, so that its past follows it.
func (l *Ledger) AppendHeard(reports []Report, subject peer.ID, now time.Duration) []Report {
	if e := l.entries[subject]; e != nil {
		reports = appendAged(appendAged(reports, e.heard, now), e.landmarks, now)
	}
	return reports
}

func appendAged(reports, filed []Report, now time.Duration) []Report {
	start := len(reports)
	reports = append(reports, filed...)
	for i := start; i < len(reports); i++ {
		reports[i].Age += now
	}
	return reports
}

// Absorb files another peer's report and says whether it was news. A peer's
// word about itself, this peer's own reports and versions already superseded
// are ignored. Reports on this peer are kept: they are all it knows of itself.
func (l *Ledger) Absorb(r Report, now time.Duration) bool {
	if !l.admissible(&r) {
		return false
	}
	e := l.touch(r.Subject, now)
	r.Age -= now
	if i := indexOf(e.landmarks, r.From); i >= 0 {
		if r.Version <= e.landmarks[i].Version {
			return false
		}
		e.landmarks = slices.Delete(e.landmarks, i, i+1)
	}
	slot := slotFor(e.heard, &r, maxRecent)
	switch {
	case slot == superseded:
		return false
	case slot == tooOld:
		return e.keepLandmark(&r)
	case slot < len(e.heard) && e.heard[slot].From != r.From:
		e.keepLandmark(&e.heard[slot])
	}
	if len(e.heard) == cap(e.heard) && len(e.heard) >= maxRecent/5 && len(e.heard) < maxRecent {
		// Left to append, the slice would outgrow its limit by more than half.
		e.heard = append(make([]Report, 0, maxRecent), e.heard...)
	}
	e.heard = put(e.heard, slot, &r)
	return true
}

// keepLandmark keeps a report that is too old to count, if it dates a failure
// that the other landmarks do not.
func (e *entry) keepLandmark(r *Report) bool {
	if r.FailedAt[0] == 0 {
		return false
	}
	for i := range e.landmarks {
		if includes(used(e.landmarks[i].FailedAt[:]), r.FailedAt[0]) {
			return false
		}
	}
	slot := slotFor(e.landmarks, r, maxLandmarks)
	if slot >= 0 {
		e.landmarks = put(e.landmarks, slot, r)
	}
	return slot >= 0
}

func (l *Ledger) admissible(r *Report) bool {
	return r.From != r.Subject && r.From != l.cfg.Self
}

// Why a report has no slot.
const (
	superseded = -1
	tooOld     = -2
)

// slotFor returns where r belongs: in place of its reporter's older report, at
// the end, or, when there is no room, in place of the oldest. What a report
// claims of its subject has no say, or liars would crowd out the rest.
func slotFor(reports []Report, r *Report, limit int) int {
	if i := indexOf(reports, r.From); i >= 0 {
		if r.Version <= reports[i].Version {
			return superseded
		}
		return i
	}
	if len(reports) < limit {
		return len(reports)
	}
	oldest := 0
	for i := range reports {
		if reports[i].Age > reports[oldest].Age {
			oldest = i
		}
	}
	if r.Age >= reports[oldest].Age {
		return tooOld
	}
	return oldest
}

func indexOf(reports []Report, from peer.ID) int {
	for i := range reports {
		// Ids begin alike, so the last byte settles most comparisons cheaply.
		if id := reports[i].From; len(id) == len(from) && (id == "" || id[len(id)-1] == from[len(id)-1]) && id == from {
			return i
		}
	}
	return -1
}

func put(reports []Report, slot int, r *Report) []Report {
	if slot == len(reports) {
		return append(reports, *r)
	}
	reports[slot] = *r
	return reports
}
