package directory

import (
	"iter"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/peerd-net/peerd/internal/name"
)

// bucketCount is part of the protocol. At MaxTopics, finding one difference
// costs 2 KB of bucket digests and 3 KB of record digests.
const bucketCount = 256

type bucket struct {
	entries map[string]*entry
	digest  uint64 // The sum of the entries' digests.
}

// table holds the entries and what is derived from them. It has no lock or I/O.
type table struct {
	buckets   [bucketCount]bucket
	root      uint64   // The sum of all digests.
	patterns  []*entry // Those that set something, the most specific first.
	consumers map[string]Consumer
	topics    int // Existing and not internal.
}

func bucketOf(key string) int { return int(xxhash.Sum64String(key) % bucketCount) }

func isTopicKey(key string) bool {
	return !strings.HasPrefix(key, consumerPrefix) && !name.IsPattern(key)
}

func (t *table) get(key string) *entry { return t.buckets[bucketOf(key)].entries[key] }

// record returns a key's current record, which is empty if there is none.
func (t *table) record(key string) *record {
	if e := t.get(key); e != nil {
		return e.record()
	}
	return &record{Key: key}
}

func (t *table) digest(key string) uint64 {
	if e := t.get(key); e != nil {
		return e.Digest
	}
	return 0
}

// put installs the entry made from r, and returns the topics that look different now.
func (t *table) put(e *entry, r *record) (changed []string) {
	b := &t.buckets[bucketOf(e.Name)]
	if b.entries == nil {
		b.entries = make(map[string]*entry)
	}
	var old Topic
	if previous := b.entries[e.Name]; previous != nil {
		old = previous.Topic
	}
	e.Settings = t.resolve(e.Name, e.explicit)
	b.entries[e.Name] = e
	b.digest += e.Digest - old.Digest
	t.root += e.Digest - old.Digest

	if consumer, ok := strings.CutPrefix(e.Name, consumerPrefix); ok {
		t.putConsumer(consumer, r)
		return nil
	}
	if name.IsPattern(e.Name) {
		return t.putPattern(e)
	}
	if e.Exists != old.Exists && !name.IsInternal(e.Name) {
		if e.Exists {
			t.topics++
		} else {
			t.topics--
		}
	}
	return []string{e.Name}
}

func (t *table) putConsumer(consumer string, r *record) {
	if !r.Exists {
		delete(t.consumers, consumer)
		return
	}
	if t.consumers == nil {
		t.consumers = make(map[string]Consumer)
	}
	t.consumers[consumer] = Consumer{Name: consumer, Pattern: r.ConsumerPattern, Start: r.ConsumerStart, Epoch: r.Epoch}
}

func (t *table) putPattern(pattern *entry) (changed []string) {
	i, found := slices.BinarySearchFunc(t.patterns, pattern.Name, func(e *entry, key string) int {
		return name.CompareSpecificity(e.Name, key)
	})
	if found {
		t.patterns = slices.Delete(t.patterns, i, i+1)
	}
	if pattern.explicit != nil {
		t.patterns = slices.Insert(t.patterns, i, pattern)
	}
	for e := range t.topicEntries() {
		if !name.Match(pattern.Name, e.Name) {
			continue
		}
		if settings := t.resolve(e.Name, e.explicit); !settings.equal(e.Settings) {
			updated := *e
			updated.Settings = settings
			t.buckets[bucketOf(e.Name)].entries[e.Name] = &updated
			changed = append(changed, e.Name)
		}
	}
	return changed
}

// resolve takes each setting from the first of these that sets it: the key's
// own record, the most specific matching pattern, the default.
func (t *table) resolve(key string, own *Patch) Settings {
	settings := Settings{Replicas: DefaultReplicas}
	if isTopicKey(key) {
		for _, pattern := range slices.Backward(t.patterns) {
			if name.Match(pattern.Name, key) {
				pattern.explicit.applyTo(&settings)
			}
		}
	}
	if own != nil {
		own.applyTo(&settings)
	}
	return settings
}

// topicEntries yields every topic's entry, deleted and internal ones too.
func (t *table) topicEntries() iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		for i := range t.buckets {
			for key, e := range t.buckets[i].entries {
				if isTopicKey(key) && !yield(e) {
					return
				}
			}
		}
	}
}
