package feed

import (
	"errors"
	"sort"
)

// MaxSequence bounds sequences and clocks, so that arithmetic on them cannot overflow.
const MaxSequence = 1 << 62

// Range is the sequences from First to Last, both included.
type Range struct{ First, Last uint64 }

// Ranges is a set of sequences as ascending ranges that do not touch. It is
// never changed in place, so it can be shared.
type Ranges []Range

// Span is the set from first to last, empty if last is smaller. Sequences start at 1.
func Span(first, last uint64) Ranges {
	first = max(first, 1)
	if last < first {
		return nil
	}
	return Ranges{{first, last}}
}

// Union is the sequences in either set.
func (r Ranges) Union(other Ranges) Ranges {
	if len(r) == 0 {
		return other
	}
	if len(other) == 0 {
		return r
	}
	out := make(Ranges, 0, max(len(r), len(other)))
	for len(r) > 0 || len(other) > 0 {
		if len(r) == 0 || len(other) > 0 && other[0].First < r[0].First {
			r, other = other, r
		}
		if n := len(out); n > 0 && r[0].First <= out[n-1].Last+1 {
			out[n-1].Last = max(out[n-1].Last, r[0].Last)
		} else {
			out = append(out, r[0])
		}
		r = r[1:]
	}
	return out
}

// Subtract is the sequences of r that other lacks.
func (r Ranges) Subtract(other Ranges) Ranges {
	if len(other) == 0 {
		return r
	}
	var out Ranges
	for _, rest := range r {
		for _, cut := range other.from(rest.First) {
			if cut.First > rest.Last {
				break
			}
			if cut.First > rest.First {
				out = append(out, Range{rest.First, cut.First - 1})
			}
			rest.First = cut.Last + 1
		}
		if rest.First <= rest.Last {
			out = append(out, rest)
		}
	}
	return out
}

// Intersect is the sequences in both sets.
func (r Ranges) Intersect(other Ranges) Ranges { return r.Subtract(r.Subtract(other)) }

// Contains reports whether seq is in the set.
func (r Ranges) Contains(seq uint64) bool { return r.RunEnd(seq) > 0 }

// RunEnd is the end of the range that contains seq, or 0 if none does.
func (r Ranges) RunEnd(seq uint64) uint64 {
	if rest := r.from(seq); len(rest) > 0 && rest[0].First <= seq {
		return rest[0].Last
	}
	return 0
}

// Next is the lowest member that is at least seq, or 0 if there is none.
func (r Ranges) Next(seq uint64) uint64 {
	if rest := r.from(seq); len(rest) > 0 {
		return max(rest[0].First, seq)
	}
	return 0
}

// Covers reports whether all of other is in the set.
func (r Ranges) Covers(other Ranges) bool {
	for _, part := range other {
		if r.RunEnd(part.First) < part.Last {
			return false
		}
	}
	return true
}

// Count is the number of sequences in the set.
func (r Ranges) Count() uint64 {
	var count uint64
	for _, part := range r {
		count += part.Last - part.First + 1
	}
	return count
}

// Last is the highest member, or 0 for the empty set.
func (r Ranges) Last() uint64 {
	if len(r) == 0 {
		return 0
	}
	return r[len(r)-1].Last
}

// from drops the ranges that end before seq.
func (r Ranges) from(seq uint64) Ranges {
	return r[sort.Search(len(r), func(i int) bool { return r[i].Last >= seq }):]
}

// Pairs flattens the set for the wire.
func (r Ranges) Pairs() []uint64 {
	pairs := make([]uint64, 0, 2*len(r))
	for _, part := range r {
		pairs = append(pairs, part.First, part.Last)
	}
	return pairs
}

var errRanges = errors.New("sequence ranges are not ascending pairs")

// RangesFromPairs checks and reverses Pairs.
func RangesFromPairs(pairs []uint64) (Ranges, error) {
	if len(pairs)%2 != 0 {
		return nil, errRanges
	}
	var out Ranges
	for lowest := uint64(1); len(pairs) > 0; pairs = pairs[2:] {
		if pairs[0] < lowest || pairs[1] < pairs[0] || pairs[1] > MaxSequence {
			return nil, errRanges
		}
		out = append(out, Range{pairs[0], pairs[1]})
		lowest = pairs[1] + 2
	}
	return out, nil
}
