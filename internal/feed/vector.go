package feed

import (
	"crypto/sha256"
	"slices"
)

// maxHoles bounds the unavailable ranges that a position remembers. Those
// beyond it were announced as gaps and are not delivered late.
const maxHoles = 256

// Position is how far a read has come in one feed.
type Position struct {
	Through uint64
	// Missing was announced as unavailable and is still owed.
	Missing Ranges
}

// Done is what needs no delivery any more.
func (p Position) Done() Ranges { return Span(1, p.Through).Subtract(p.Missing) }

// lineage identifies the feeds of one publisher in one topic.
type lineage [6]byte

func (h Header) lineage() lineage {
	sum := sha256.Sum256(append(h.Key[:], h.Topic...))
	return lineage(sum[:len(lineage{})])
}

// mark is a feed's entry in a Vector.
type mark struct {
	Position
	// implied is what a successor's position already says of this feed.
	implied    uint64
	lineage    lineage
	generation uint64

	known        bool // The header was learnt, so the fields below are set.
	previous     ID
	previousLast uint64
}

// vouches reports whether the feed's first message is done, which is only
// possible after its predecessor.
func (m *mark) vouches() bool { return m.Through > 0 && !m.Missing.Contains(1) }

// Vector is a read's position in every feed of every topic. A position in a
// feed implies its predecessors, which keeps cursors short.
type Vector struct {
	marks map[ID]*mark
	// unknown holds the marks whose header has not been learnt.
	unknown map[lineage][]*mark
}

// NewVector returns the position before everything.
func NewVector() *Vector {
	return &Vector{marks: map[ID]*mark{}, unknown: map[lineage][]*mark{}}
}

// Position is the position in one feed.
func (v *Vector) Position(id ID) Position {
	if m := v.marks[id]; m != nil {
		return m.Position
	}
	return Position{}
}

// Learn tells the vector of a feed, so that it can follow its predecessor link.
func (v *Vector) Learn(id ID, h Header) {
	m := v.marks[id]
	switch {
	case m == nil:
		m = &mark{}
		v.marks[id] = m
	case m.known:
		return
	default:
		v.forgetUnknown(m)
	}
	m.known, m.lineage, m.generation = true, h.lineage(), h.Generation
	m.previous, m.previousLast = h.Previous, h.PreviousLast
	v.imply(m)
}

// Resolve learns every header that the vector refers to and lookup has.
func (v *Vector) Resolve(lookup func(ID) (Header, bool)) {
	var pending []ID
	for id := range v.marks {
		pending = append(pending, id)
	}
	for _, id := range pending {
		for m := v.marks[id]; m != nil && !m.known; m = v.marks[id] {
			header, found := lookup(id)
			if !found {
				break
			}
			v.Learn(id, header)
			id = header.Previous
		}
	}
}

func (v *Vector) forgetUnknown(m *mark) {
	rest := slices.DeleteFunc(v.unknown[m.lineage], func(other *mark) bool { return other == m })
	if len(rest) == 0 {
		delete(v.unknown, m.lineage)
	} else {
		v.unknown[m.lineage] = rest
	}
}

// mark returns a feed's entry, adding one without a header if need be.
func (v *Vector) mark(id ID, line lineage, generation uint64) *mark {
	m := v.marks[id]
	if m == nil {
		m = &mark{lineage: line, generation: generation}
		v.marks[id] = m
		v.unknown[line] = append(v.unknown[line], m)
	}
	return m
}

// imply carries a position down the chain of predecessors.
func (v *Vector) imply(m *mark) {
	for m.known && m.previousLast > 0 && m.vouches() {
		before := v.mark(m.previous, m.lineage, m.generation)
		if before.implied >= m.previousLast {
			return
		}
		before.implied = m.previousLast
		before.Through = max(before.Through, m.previousLast)
		m = before
	}
}

// Undecided reports that the feed may be implied by a later one whose header is
// not known here. Reading it could repeat messages, so it has to wait.
func (v *Vector) Undecided(id ID) bool {
	m := v.marks[id]
	if len(v.unknown) == 0 || m == nil || !m.known {
		return false
	}
	return slices.ContainsFunc(v.unknown[m.lineage], func(later *mark) bool {
		return later.generation > m.generation && later.vouches()
	})
}

// Opaque reports that some position implies predecessors that cannot be named here.
func (v *Vector) Opaque() bool {
	for _, marks := range v.unknown {
		if slices.ContainsFunc(marks, (*mark).vouches) {
			return true
		}
	}
	return false
}

// Advance records that the messages from first to last need no delivery any more.
func (v *Vector) Advance(id ID, first, last uint64) {
	m := v.mark(id, lineage{}, 0)
	m.Through = max(m.Through, last)
	if len(m.Missing) > 0 {
		m.Missing = m.Missing.Subtract(Span(first, last))
	}
	if first == 1 {
		v.imply(m)
	}
}

// Defer moves past the messages up to last, but remembers that they are owed.
func (v *Vector) Defer(id ID, last uint64) {
	m := v.mark(id, lineage{}, 0)
	m.Missing = boundHoles(m.Missing.Union(Span(m.Through+1, last)))
	m.Through = max(m.Through, last)
}

// boundHoles forgets the oldest holes but the first, which decides vouches.
func boundHoles(holes Ranges) Ranges {
	if len(holes) <= maxHoles {
		return holes
	}
	return slices.Concat(holes[:1], holes[len(holes)-maxHoles+1:])
}

// Merge moves v forward to cover other as well. Both should be resolved first.
func (v *Vector) Merge(other *Vector) {
	for id, theirs := range other.marks {
		m := v.mark(id, theirs.lineage, theirs.generation)
		if theirs.known && !m.known {
			v.forgetUnknown(m)
			m.known, m.lineage, m.generation = true, theirs.lineage, theirs.generation
			m.previous, m.previousLast = theirs.previous, theirs.previousLast
		}
		done := m.Done().Union(theirs.Done())
		m.Through = max(m.Through, theirs.Through)
		m.Missing = boundHoles(Span(1, m.Through).Subtract(done))
	}
	for _, m := range v.marks {
		v.imply(m)
	}
}
