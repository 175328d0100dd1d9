package trust

import (
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peerd-net/peerd/internal/wire"
)

// MaxReports bounds the reports that a ledger keeps on one peer.
const MaxReports = 24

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
		for _, r := range e.heard {
			r.Age += now
			reports = append(reports, r)
		}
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
	var filed bool
	e.heard, filed = file(e.heard, &r)
	return filed
}

func (l *Ledger) admissible(r *Report) bool {
	return r.From != r.Subject && r.From != l.cfg.Self
}

// file puts r in place of its reporter's older report or, when there is no
// room, of the oldest of all. What a report claims has no say in whether it is
// kept, or liars would crowd out the rest.
func file(reports []Report, r *Report) ([]Report, bool) {
	oldest := 0
	for i := range reports {
		if reports[i].From == r.From {
			if r.Version <= reports[i].Version {
				return reports, false
			}
			reports[i] = *r
			return reports, true
		}
		if reports[i].Age > reports[oldest].Age {
			oldest = i
		}
	}
	if len(reports) < MaxReports {
		return append(reports, *r), true
	}
	if r.Age >= reports[oldest].Age {
		return reports, false
	}
	reports[oldest] = *r
	return reports, true
}
