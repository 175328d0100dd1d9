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
	t.exposure = Exposure{}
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
			t.exposure.add(Exposure{Bytes: max(1, int64(share*float64(f.local.Bytes))), Since: f.exposedSince})
		}
	}
}

// Exposure sums over all topics.
func (r *Replicator) Exposure() Exposure {
	var total Exposure
	for _, t := range r.allReplicas() {
		t.mu.Lock()
		total.add(t.exposure)
		t.mu.Unlock()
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

// Load is what this peer is responsible for.
type Load struct {
	// Kept counts the topics that it keeps, Involved those in which it has any part or data.
	Kept, Involved int
	Bytes          int64
}

// Load sums over all topics.
func (r *Replicator) Load() Load {
	var load Load
	for _, t := range r.allReplicas() {
		state := r.Directory.Topic(t.name).State(r.self)
		if state.Keeps() {
			load.Kept++
		}
		t.mu.Lock()
		if load.Bytes += t.bytes; state != directory.Gone || t.holdsAnyLocked() {
			load.Involved++
		}
		t.mu.Unlock()
	}
	return load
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
