package trust

import (
	"slices"
	"time"
)

const (
	reportedOutages = 4
	pooledOutages   = 12
	// Reported failure times are ignored for a peer that most witnesses saw up
	// for days on end, or one liar could steer the choice among the best peers.
	cleanDepartures, cleanHours = 0.5, 5 * 24.0
	// sameOutage is how many seconds apart two failures may be and still count
	// as one event. It covers heartbeat jitter and synchronised clocks.
	sameOutage = 5
	// probationHours is how long a failure counts as recent.
	probationHours = 14 * 24.0
)

// Outages holds when a peer last failed, latest first, in Unix seconds modulo
// 2^32; the unused end is zero. An observer with a wrong clock at worst hides
// a coincidence, or changes how long a spare copy stays.
type Outages [pooledOutages]uint32

// Overlap says how far two peers fail together, from 0 towards 1: the failures
// that they shared, out of one more than the steadier of them had.
func (o *Outages) Overlap(other *Outages) float64 {
	mine, theirs := used(o[:]), used(other[:])
	shared := 0
	for _, at := range mine {
		if includes(theirs, at) {
			shared++
		}
	}
	fewer := min(len(mine), len(theirs))
	return float64(min(shared, fewer)) / float64(fewer+1)
}

func includes(times []uint32, at uint32) bool {
	return slices.ContainsFunc(times, func(t uint32) bool { return max(at, t)-min(at, t) <= sameOutage })
}

func used(times []uint32) []uint32 {
	if end := slices.Index(times, 0); end >= 0 {
		return times[:end]
	}
	return times
}

// wallSeconds is zero, which marks no outage, for a ledger without an epoch.
func (l *Ledger) wallSeconds(now time.Duration) uint32 {
	if l.cfg.Epoch.IsZero() {
		return 0
	}
	return uint32(l.cfg.Epoch.Add(now).Unix())
}

// probation returns what is left of probationHours since the latest outage.
// Dates in the future come from a wrong clock or a liar, and would never run out.
func (l *Ledger) probation(outages *Outages, now time.Duration) time.Duration {
	wall := l.wallSeconds(now)
	for _, at := range used(outages[:]) {
		if at <= wall {
			length := seconds(probationHours * 3600 / l.cfg.TimeScale)
			return max(0, length-time.Duration(wall-at)*time.Second)
		}
	}
	return 0
}

// poolOutages merges the observers' failure times, each event once. A report
// with far more departures than the pooled count is not believed on this either.
func poolOutages(own *Evidence, departures, hours float64, sources ...[]Report) Outages {
	if departures < cleanDepartures && hours > cleanHours {
		sources = nil
	}
	var buffer [reportedOutages * (MaxReports + 1)]uint32
	times := append(buffer[:0], used(own.FailedAt[:])...)
	for _, reports := range sources {
		for i := range reports {
			if reports[i].Departures <= 2*departures+reportedOutages {
				times = append(times, used(reports[i].FailedAt[:])...)
			}
		}
	}
	slices.Sort(times)
	var outages Outages
	n := 0
	for _, at := range slices.Backward(times) {
		if n < len(outages) && (n == 0 || outages[n-1]-at > sameOutage) {
			outages[n] = at
			n++
		}
	}
	return outages
}
