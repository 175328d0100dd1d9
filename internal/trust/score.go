package trust

import (
	"math"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

// Score rates subject from the ledger and from any further reports, which are
// used this once and not kept. A peer rates itself by others' reports alone.
func (l *Ledger) Score(subject peer.ID, now time.Duration, further ...Report) Score {
	if refused := func(r Report) bool { return r.Subject != subject || !l.admissible(&r) }; slices.ContainsFunc(further, refused) {
		further = slices.DeleteFunc(slices.Clone(further), refused)
	}
	e := l.entries[subject]
	if e == nil {
		e = &entry{}
	}
	var buffer [maxRecent]Report
	reports := appendAged(buffer[:0], e.heard, now)
	for i := range further {
		if slot := slotFor(reports, &further[i], maxRecent); slot >= 0 {
			reports = put(reports, slot, &further[i])
		}
	}

	score := Score{Global: len(reports) > 0, Observers: len(reports)}
	var own Evidence
	if e.firstHand {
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
		score.Outages = poolOutages(&own, score.Departures, score.Hours, e.heard, e.landmarks, further)
		score.Probation = l.probation(&score.Outages, now)
		score.Risk = hazard(score.Departures, score.Hours)
		score.Trust = math.Exp(-score.Risk)
	case Share:
		score.rankByShare(own, reports)
	case Random:
		score.Trust, score.Risk = 0.5, 0.5
	}
	return score
}
