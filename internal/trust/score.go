package trust

import (
	"math"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

// Score rates subject from the ledger and from any further reports, which are
// used this once and not kept. A peer rates itself by others' reports alone.
func (l *Ledger) Score(subject peer.ID, now time.Duration, further ...Report) Score {
	var buffer [MaxReports]Report
	reports := l.AppendHeard(buffer[:0], subject, now)
	for i := range further {
		if r := &further[i]; r.Subject == subject && l.admissible(r) {
			reports, _ = file(reports, r)
		}
	}

	score := Score{Global: len(reports) > 0, Observers: len(reports)}
	var own Evidence
	if e := l.entries[subject]; e != nil && e.firstHand {
		own = l.ownEvidence(e, now)
		score.Observers++
	}
	score.Leaves, score.Failures, score.Defaults = int(own.Leaves), int(own.Failures), int(own.Defaults)
	score.Observed = own.Observed
	score.Lt = own.shareOf(l.total)
	score.Gt = score.Lt
	for i := range reports {
		score.Gt += reports[i].shareOf(reports[i].Total)
	}

	switch l.cfg.Model {
	case Survival:
		score.Departures, score.Hours = l.pool(own, reports)
		score.Outages = poolOutages(&own, reports, score.Departures)
		score.Risk = hazard(score.Departures, score.Hours)
		score.Trust = math.Exp(-score.Risk)
	case Share:
		score.rankByShare(own, reports)
	case Random:
		score.Trust, score.Risk = 0.5, 0.5
	}
	return score
}
