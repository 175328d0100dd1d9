package feed

import (
	"math/rand/v2"
	"slices"
	"testing"
)

// fromBits is the set of the positions, counted from 1, of the bits that are set.
func fromBits(bits uint64) Ranges {
	var r Ranges
	for seq := uint64(1); seq <= 64; seq++ {
		switch n := len(r); {
		case bits>>(seq-1)&1 == 0:
		case n > 0 && r[n-1].Last == seq-1:
			r[n-1].Last = seq
		default:
			r = append(r, Range{seq, seq})
		}
	}
	return r
}

func TestRangesAgreeWithBitSets(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	for range 5000 {
		x, y := rng.Uint64()|rng.Uint64(), rng.Uint64()&rng.Uint64()>>rng.IntN(64)
		a, b := fromBits(x), fromBits(y)
		for operation, pair := range map[string][2]Ranges{
			"union": {a.Union(b), fromBits(x | y)}, "subtract": {a.Subtract(b), fromBits(x &^ y)},
			"intersect": {a.Intersect(b), fromBits(x & y)}, "operand": {a, fromBits(x)},
		} {
			if !slices.Equal(pair[0], pair[1]) {
				t.Fatalf("%s of %v and %v is %v, want %v", operation, a, b, pair[0], pair[1])
			}
		}
		if a.Covers(b) != (y&^x == 0) {
			t.Fatalf("%v covers %v: %v", a, b, a.Covers(b))
		}
		if back, err := RangesFromPairs(a.Pairs()); err != nil || !slices.Equal(back, a) {
			t.Fatalf("%v came back as %v, %v", a, back, err)
		}
	}
}

func TestImpossibleRangesAreRefused(t *testing.T) {
	for _, pairs := range [][]uint64{{1}, {0, 1}, {2, 1}, {1, 2, 3, 4}, {5, 6, 1, 2}, {1, MaxSequence + 1}} {
		if r, err := RangesFromPairs(pairs); err == nil {
			t.Errorf("%v was accepted as %v", pairs, r)
		}
	}
}
