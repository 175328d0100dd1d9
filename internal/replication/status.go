package replication

import (
	"fmt"
	"time"

	"github.com/peerd-net/peerd/internal/directory"
	"github.com/peerd-net/peerd/internal/feed"
)

// Exposure is the data here that is not known to be on online keepers numbering
// a majority of its topic's replicas.
type Exposure struct {
	// Bytes is payload, estimated from each feed's mean message size.
	Bytes int64
	// Since is when the oldest of it was first found so; zero if there is none.
	Since time.Time
}

func (e *Exposure) add(other Exposure) {
	e.Bytes += other.Bytes
	if !other.Since.IsZero() && (e.Since.IsZero() || other.Since.Before(e.Since)) {
		e.Since = other.Since
	}
}

// Majority is the number of keepers on which a publish counts as replicated.
func Majority(replicas int) int { return replicas/2 + 1 }

func (r *Replicator) measureExposure(t *replica) {
	topic := r.Directory.Topic(t.name)
	keepers, needed := topic.Keepers(), Majority(topic.Settings.Replicas)
	if topic.State(r.self).Keeps() {
		needed--
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	var exposure Exposure
	for _, f := range t.feeds {
		var exposed feed.Ranges
		if len(f.local.Held) > 0 {
			exposed = f.local.Held.Subtract(coveredBy(f.handledBy(keepers), needed))
		}
		if first := exposed.Next(1); first != f.exposedFrom {
			f.exposedFrom, f.exposedSince = first, time.Now()
		}
		if len(exposed) > 0 {
			share := float64(exposed.Count()) / float64(f.local.Held.Count())
			exposure.add(Exposure{Bytes: max(1, int64(share*float64(f.local.Bytes))), Since: f.exposedSince})
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.exposed[t] = exposure; exposure.Bytes == 0 {
		delete(r.exposed, t)
	}
}

// Exposure sums over all topics.
func (r *Replicator) Exposure() Exposure {
	var total Exposure
	r.mu.RLock()
	defer r.mu.RUnlock()
	for _, exposure := range r.exposed {
		total.add(exposure)
	}
	return total
}

// TopicBytes is the payload that this peer holds of a topic.
func (r *Replicator) TopicBytes(topic string) int64 {
	t := r.find(topic)
	if t == nil {
		return 0
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.bytes
}

// Kept counts the topics that this peer keeps.
func (r *Replicator) Kept() int { return int(r.kept.Load()) }

// countKept keeps that count in step with the directory, so that an idle peer scans nothing.
func (r *Replicator) countKept(t *replica) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch keeps := r.Directory.Topic(t.name).State(r.self).Keeps(); {
	case keeps && !t.kept:
		r.kept.Add(1)
	case !keeps && t.kept:
		r.kept.Add(-1)
	default:
		return
	}
	t.kept = !t.kept
}

// Involvement counts the topics in which this peer has any part or data, and their payload here.
func (r *Replicator) Involvement() (topics int, bytes int64) {
	for _, t := range r.allReplicas() {
		member := r.Directory.Topic(t.name).State(r.self) != directory.Gone
		t.mu.Lock()
		if bytes += t.bytes; member || t.holdsAnyLocked() {
			topics++
		}
		t.mu.Unlock()
	}
	return topics, bytes
}

// Lagging names a topic whose copy here is not caught up, if there is one.
func (r *Replicator) Lagging() error {
	for _, t := range r.allReplicas() {
		topic := r.Directory.Topic(t.name)
		state := topic.State(r.self)
		if state == directory.Away && t.holdsAny() {
			return fmt.Errorf("topic %s has not taken back this peer's copy yet", t.name)
		}
		if !state.Keeps() {
			continue
		}
		t.mu.Lock()
		caughtUp := t.caughtUp && state == directory.Active && r.allAnsweredLocked(t)
		t.mu.Unlock()
		if !caughtUp || len(t.shortfall(topic.Purged).missing) > 0 {
			return fmt.Errorf("topic %s is still catching up", t.name)
		}
	}
	return nil
}
