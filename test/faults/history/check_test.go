package history

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"
)

var (
	peerA = Place{Peer: "A", Run: 1}
	peerB = Place{Peer: "B", Run: 1}
	floor = Progress{Acknowledged: 4, UnderFault: 1, Resumes: 1}
)

// read turns a script into a connection. A word is a message whose value is
// its id, "word!" a late one, "?word" a gap, and "." a cursor.
func read(place Place, at time.Duration, script string) Connection {
	connection := Connection{Place: place}
	for word := range strings.FieldsSeq(script) {
		id := strings.Trim(word, "?!")
		event := Event{Kind: Message, At: at, Topic: "t", ID: id, Value: id, Late: strings.HasSuffix(word, "!")}
		if word == "." {
			event = Event{Kind: Cursor, At: at}
		} else if word[0] == '?' {
			event = Event{Kind: Gap, At: at, Topic: "t", ID: id, LastID: id}
		}
		connection.Events = append(connection.Events, event)
	}
	return connection
}

func reader(connections ...Connection) Reader {
	return Reader{Name: "reader", Topics: []string{"t"}, Connections: connections}
}

func whole(scripts ...string) (readers []Reader) {
	for _, script := range scripts {
		readers = append(readers, reader(read(Place{}, 100, script+" .")))
	}
	return readers
}

// correct is a history in which B publishes b-1 after delivering a-1 and a-2,
// while A goes on with a-3.
func correct() *History {
	const all = "a-1 a-2 b-1 a-3"
	return &History{
		Replicas: map[string]int{"t": 2},
		Publishes: []Publish{
			{Place: peerA, Topic: "t", Values: []string{"a-1", "a-2"}, ID: "a-1", Began: 1, Ended: 2, Outcome: Acknowledged},
			{Place: peerB, Topic: "t", Values: []string{"b-1"}, ID: "b-1", Began: 4, Ended: 5, Outcome: Acknowledged, UnderFault: true},
			{Place: peerA, Topic: "t", Values: []string{"a-3"}, ID: "a-3", Began: 4, Ended: 5, Outcome: Acknowledged},
		},
		Followers: []Reader{reader(read(peerB, 3, "a-1 . a-2"), read(peerA, 6, "a-2 a-3 b-1 ."))},
		Final:     whole(all, all),
		Alone:     whole(all, all, ""),
	}
}

func TestCheck(t *testing.T) {
	finals := func(scripts ...string) func(*History) {
		return func(h *History) { h.Final = whole(scripts...) }
	}
	resumed := func(script string) func(*History) {
		return func(h *History) { h.Followers[0].Connections[1] = read(peerA, 6, script) }
	}
	// extra adds a request of two values from a third peer.
	extra := func(outcome Outcome, then ...func(*History)) func(*History) {
		return func(h *History) {
			h.Publishes = append(h.Publishes, Publish{Place: Place{Peer: "C"}, Topic: "t", Values: []string{"c-1", "c-2"}, Outcome: outcome})
			for _, change := range then {
				change(h)
			}
		}
	}
	destroyC := func(h *History) { h.Destroyed = []string{"C"} }
	const all = "a-1 a-2 a-3 b-1 "

	for _, c := range []struct {
		name   string
		change func(*History)
		want   []Rule
	}{
		{"correct", func(*History) {}, nil},
		{"concurrent messages in either order", finals("a-1 a-2 a-3 b-1", "a-1 a-2 b-1 a-3"), nil},
		{"unanswered and absent", extra(Unknown), nil},
		{"unanswered and present", extra(Unknown, finals(all+"c-1 c-2")), nil},
		{"accepted, and gone with its only disk", extra(Accepted, destroyC), nil},
		{"reordered as a gap announced", finals("?a-1 ?a-2 b-1 a-3 a-1! a-2!"), nil},

		{"acknowledged and lost", finals("a-1 a-2 b-1"), []Rule{Lost}},
		{"a gap does not excuse loss", finals("a-1 a-2 b-1 ?a-3"), []Rule{Lost}},
		{"a destroyed disk does not excuse loss", extra(Acknowledged, destroyC), []Rule{Lost, Skipped, TooFewCopies}},
		{"accepted and lost from a sound disk", extra(Accepted), []Rule{Lost, Skipped, TooFewCopies}},
		{"lost on one peer", finals(all, "a-1 a-2 b-1"), []Rule{Diverged, Lost}},
		{"unanswered and on one peer only", extra(Unknown, finals(all, all+"c-1 c-2")), []Rule{Diverged}},
		{"half a request", extra(Unknown, finals(all+"c-1")), []Rule{Torn}},
		{"never sent", finals(all + "x-1"), []Rule{Invented}},
		{"never sent, and after the last cursor", resumed("a-2 a-3 b-1 . x-1"), []Rule{Invented}},
		{"refused but stored", extra(Refused, finals(all+"c-1 c-2")), []Rule{Invented}},
		{"in another topic", func(h *History) { h.Final[0].Connections[0].Events[0].Topic = "u" }, []Rule{Invented}},
		{"delivered twice", finals(all + "b-1"), []Rule{Repeated}},
		{"cursor resumes too early", resumed("a-1 a-2 a-3 b-1 ."), []Rule{Repeated}},
		{"cursor resumes too late", resumed("a-3 b-1 ."), []Rule{BeforeCause, OutOfOrder, Skipped}},
		{"id reused", func(h *History) { h.Final[0].Connections[0].Events[2].ID = "a-1" }, []Rule{Renamed}},
		{"requests swapped", finals("a-3 a-1 a-2 b-1"), []Rule{OutOfOrder}},
		{"swapped within a request", finals("a-2 a-1 a-3 b-1"), []Rule{OutOfOrder}},
		{"reply first", finals("a-1 b-1 a-2 a-3"), []Rule{BeforeCause}},
		{"reply first, after a gap has closed", finals("?a-1 a-1! b-1 a-2 a-3"), []Rule{BeforeCause}},
		{"a gap excuses only what it names", finals("?b-1 a-3 a-1 a-2 b-1!"), []Rule{OutOfOrder}},
		{"late with no gap", finals("a-1 a-2 a-3 b-1!"), []Rule{Unannounced}},
		{"one copy short", func(h *History) { h.Alone = whole(all, "a-1 a-2 b-1") }, []Rule{TooFewCopies}},
		{"too few acknowledgements", func(h *History) { h.Publishes[0].Outcome = Accepted }, []Rule{NoProgress}},
		{"none under a fault", func(h *History) { h.Publishes[1].UnderFault = false }, []Rule{NoProgress}},
		{"no resume", func(h *History) { h.Followers = whole(all) }, []Rule{NoProgress}},
		{"no final read", finals(), []Rule{NoProgress}},
	} {
		t.Run(c.name, func(t *testing.T) {
			h := correct()
			c.change(h)
			found := Check(h, floor)
			if got := slices.Sorted(maps.Keys(found)); !slices.Equal(got, c.want) {
				t.Errorf("broken rules are %q, want %q:\n%s", got, c.want, found)
			}
		})
	}
}
