package directory

import (
	"maps"
	"slices"
	"strings"

	"github.com/peerd-net/peerd/internal/name"
	"github.com/peerd-net/peerd/internal/wire"
)

// Topic returns what is known of a topic; never nil. For a pattern, it returns
// that pattern's own settings over the defaults.
func (d *Directory) Topic(topic string) *Topic {
	d.mu.RLock()
	defer d.mu.RUnlock()
	if e := d.table.get(topic); e != nil {
		return &e.Topic
	}
	return &Topic{Name: topic, Settings: d.table.resolve(topic, nil)}
}

// Match returns the existing topics that match a pattern, sorted by name.
func (d *Directory) Match(pattern string) []*Topic {
	if !name.IsPattern(pattern) {
		if topic := d.Topic(pattern); topic.Exists {
			return []*Topic{topic}
		}
		return nil
	}
	topics := slices.DeleteFunc(d.All(), func(t *Topic) bool { return !name.Match(pattern, t.Name) })
	slices.SortFunc(topics, func(a, b *Topic) int { return strings.Compare(a.Name, b.Name) })
	return topics
}

// All returns every existing topic, internal ones too, in no particular order.
func (d *Directory) All() []*Topic {
	d.mu.RLock()
	defer d.mu.RUnlock()
	topics := make([]*Topic, 0, d.table.topics)
	for e := range d.table.topicEntries() {
		if e.Exists {
			topics = append(topics, &e.Topic)
		}
	}
	return topics
}

// Count returns the number of existing topics, internal ones aside.
func (d *Directory) Count() int {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.table.topics
}

// Explicit returns what is set on exactly this topic or pattern.
func (d *Directory) Explicit(nameOrPattern string) Patch {
	if e := d.entry(nameOrPattern); e != nil && e.explicit != nil {
		return *e.explicit
	}
	return Patch{}
}

// Consumer returns a consumer's definition, if it exists.
func (d *Directory) Consumer(consumer string) (Consumer, bool) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	definition, ok := d.table.consumers[consumer]
	return definition, ok
}

// Consumers returns the existing consumers, sorted by name.
func (d *Directory) Consumers() []Consumer {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return slices.SortedFunc(maps.Values(d.table.consumers), func(a, b Consumer) int {
		return strings.Compare(a.Name, b.Name)
	})
}

// Record returns a topic's record for another peer to [Directory.Absorb], or
// nil if there is none.
func (d *Directory) Record(topic string) *wire.Signed {
	if e := d.entry(topic); e != nil {
		return e.signed()
	}
	return nil
}

func (d *Directory) entry(key string) *entry {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.table.get(key)
}
