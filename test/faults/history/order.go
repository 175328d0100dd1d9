package history

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// step is something that a peer did in a topic. Whatever it had stored or
// delivered before a publish began must be read before that publish.
type step struct {
	at      time.Duration
	publish *Publish // A publish began, or else:
	value   string   // this value was stored or delivered,
	rule    Rule     // and reading it after a later publish breaks this rule.
}

type peerTopic struct{ peer, topic string }

// timelines returns the steps of each peer in each topic, in order.
func (c *checker) timelines() map[peerTopic][]step {
	timelines := make(map[peerTopic][]step)
	add := func(place Place, topic string, s step) {
		if key := (peerTopic{place.Peer, topic}); place.Peer != "" {
			timelines[key] = append(timelines[key], s)
		}
	}
	for i := range c.history.Publishes {
		publish := &c.history.Publishes[i]
		add(publish.Place, publish.Topic, step{at: publish.Began, publish: publish})
		if publish.Outcome == Acknowledged || publish.Outcome == Accepted {
			add(publish.Place, publish.Topic, step{at: publish.Ended, value: publish.Values[len(publish.Values)-1], rule: OutOfOrder})
		}
	}
	for _, reader := range c.history.Followers {
		for _, connection := range reader.Connections {
			for _, event := range connection.Events {
				if event.Kind == Message && c.sent[event.Value] != nil {
					add(connection.Place, event.Topic, step{at: event.At, value: event.Value, rule: BeforeCause})
				}
			}
		}
	}
	for _, steps := range timelines {
		slices.SortStableFunc(steps, func(a, b step) int { return cmp.Compare(a.at, b.at) })
	}
	return timelines
}

// never is the position of a message that was neither delivered nor named by a gap.
const never = math.MaxInt

// sequence says where in one reader's events each message came.
type sequence struct {
	delivered map[string]int
	gaps      map[string][]gap // By feed.
	// inDoubt marks the messages that came while a gap in their topic was open.
	// The causes that a missing message carried are missing with it.
	inDoubt map[string]bool
}

type gap struct {
	first, last uint64
	position    int
}

func (c *checker) sequenceOf(reader Reader) sequence {
	events := reader.Committed()
	s := sequence{delivered: make(map[string]int, len(events)), gaps: make(map[string][]gap), inDoubt: make(map[string]bool)}
	missing := make(map[string]uint64) // By topic.
	for position, event := range events {
		id := parseID(event.ID)
		if event.Kind == Gap {
			last := parseID(event.LastID).sequence
			s.gaps[id.feed] = append(s.gaps[id.feed], gap{first: id.sequence, last: last, position: position})
			missing[event.Topic] += last - id.sequence + 1
			continue
		}
		s.delivered[event.Value] = position
		if missing[event.Topic] > 0 {
			s.inDoubt[event.Value] = true
		}
		switch announced := s.announced(id) != never; {
		case announced:
			missing[event.Topic]--
		case event.Late:
			c.found.add(Unannounced, "%s read %.20q (%v) as late", reader.Name, event.Value, id)
		}
	}
	return s
}

// announced returns the position of the first gap that names a message.
func (s sequence) announced(id messageID) int {
	for _, gap := range s.gaps[id.feed] {
		if gap.first <= id.sequence && id.sequence <= gap.last {
			return gap.position
		}
	}
	return never
}

// accounted returns the position at which the reader got a message, or was
// told that it would not.
func (s sequence) accounted(value string, id messageID) int {
	if position, ok := s.delivered[value]; ok {
		return min(position, s.announced(id))
	}
	return s.announced(id)
}

func (c *checker) checkOrder(reader Reader, timelines map[peerTopic][]step) {
	s := c.sequenceOf(reader)
	for _, steps := range timelines {
		c.checkTimeline(reader.Name, s, steps)
	}
	for _, publish := range c.history.Publishes {
		for i := 1; i < len(publish.Values); i++ {
			earlier, later := publish.Values[i-1], publish.Values[i]
			if position, ok := s.delivered[later]; ok && s.accounted(earlier, c.ids[earlier]) > position {
				c.found.add(OutOfOrder, "%s read %s before its predecessor in the request", reader.Name, c.describe(later))
			}
		}
	}
}

func (c *checker) checkTimeline(reader string, s sequence, steps []step) {
	type requirement struct {
		value    string
		position int
	}
	latest := make(map[Rule]requirement)
	for _, step := range steps {
		if step.publish == nil {
			if position := s.accounted(step.value, c.ids[step.value]); position >= latest[step.rule].position {
				latest[step.rule] = requirement{step.value, position}
			}
			continue
		}
		value := step.publish.Values[0]
		position, delivered := s.delivered[value]
		for rule, required := range latest {
			if delivered && required.position > position && (rule != BeforeCause || !s.inDoubt[value]) {
				c.found.add(rule, "%s read %s before %s", reader, c.describe(value), c.describe(required.value))
			}
		}
	}
}
