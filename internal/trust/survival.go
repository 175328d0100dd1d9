package trust

import (
	"cmp"
	"math"
	"slices"
	"time"
)

const (
	// halfLifeHours is how long evidence takes to lose half its weight.
	halfLifeHours = 7 * 24.0
	// The prior: a newcomer is taken to have shown half a departure in six hours.
	priorDepartures = 0.5
	priorHours      = 6.0
	// defaultPenalty is how many departures one failure to serve acknowledged
	// data weighs.
	defaultPenalty = 10
	// maxHours is the limit of faded time for a peer that is always up.
	maxHours = halfLifeHours / math.Ln2
)

func fade(hours float64) float64 {
	return math.Exp(-hours / maxHours)
}

// after returns the evidence some hours later, which the peer spent observed
// up or not observed.
func (e Evidence) after(hours float64, up bool) Evidence {
	if hours == 0 {
		return e
	}
	kept := fade(hours)
	e.Departures *= kept
	e.Hours *= kept
	if up {
		e.Hours += maxHours * (1 - kept)
		e.Observed += time.Duration(hours * float64(time.Hour))
	}
	return e
}

// hazard is the expected departures an hour.
func hazard(departures, hours float64) float64 {
	return (departures + priorDepartures) / (hours + priorHours)
}

// pool merges what several observers saw of one peer.
func (l *Ledger) pool(own Evidence, reports []Report) (departures, hours float64) {
	type witness struct{ departures, hours float64 }
	var buffer [MaxReports + 1]witness
	witnesses := buffer[:0]
	if own.Hours > 0 || own.Departures > 0 {
		witnesses = append(witnesses, witness{own.Departures, own.Hours})
	}
	for i := range reports {
		kept := fade(l.scaled(reports[i].Age))
		witnesses = append(witnesses, witness{reports[i].Departures * kept, min(reports[i].Hours, maxHours) * kept})
	}
	if len(witnesses) == 0 {
		return 0, 0
	}
	slices.SortFunc(witnesses, func(a, b witness) int {
		return cmp.Compare(hazard(a.departures, a.hours), hazard(b.departures, b.hours))
	})
	middle := witnesses[len(witnesses)/2]
	return middle.departures, middle.hours
}
