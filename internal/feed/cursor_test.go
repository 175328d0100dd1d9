package feed

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"slices"
	"testing"
)

// chain is the feeds of one publisher over n runs, of ten messages each.
func chain(n int) []Header {
	headers := []Header{{Topic: "t", Generation: 1}}
	for i := 1; i < n; i++ {
		headers = append(headers, Header{Topic: "t", Generation: uint64(i + 1), Previous: headers[i-1].ID(), PreviousLast: 10})
	}
	return headers
}

func readThrough(headers []Header) *Vector {
	v := NewVector()
	for _, h := range headers {
		v.Learn(h.ID(), h)
		v.Advance(h.ID(), 1, 10)
	}
	return v
}

func resume(t *testing.T, v *Vector, known ...Header) *Vector {
	t.Helper()
	resumed, err := ParseCursor(v.Cursor("t"), "t")
	if err != nil {
		t.Fatal(err)
	}
	for _, h := range known {
		resumed.Learn(h.ID(), h)
	}
	return resumed
}

func TestCursorDoesNotGrowWithRestarts(t *testing.T) {
	headers := chain(50)
	v := readThrough(headers)
	if long, short := v.Cursor("t"), readThrough(headers[:1]).Cursor("t"); len(long) != len(short) {
		t.Fatalf("%d characters after 50 runs, %d after one", len(long), len(short))
	}
	resumed := resume(t, v, headers...)
	for i, h := range headers {
		if through := resumed.Position(h.ID()).Through; through != 10 || resumed.Undecided(h.ID()) {
			t.Fatalf("run %d resumes at %d", i, through)
		}
	}
}

func TestFeedsBehindAnUnknownHeaderWait(t *testing.T) {
	headers := chain(3)
	resumed := resume(t, readThrough(headers), headers[0], headers[2])
	if !resumed.Undecided(headers[0].ID()) || resumed.Undecided(headers[2].ID()) {
		t.Fatal("only the feed behind the missing link should wait")
	}
	resumed = resume(t, resumed, headers...)
	if resumed.Undecided(headers[0].ID()) || resumed.Position(headers[0].ID()).Through != 10 {
		t.Fatal("the position was lost on a peer that lacked a header")
	}
}

func TestTailBeyondWhatTheSuccessorKnewIsKept(t *testing.T) {
	headers := chain(2)
	v := readThrough(headers)
	v.Advance(headers[0].ID(), 11, 12)
	if through := resume(t, v, headers...).Position(headers[0].ID()).Through; through != 12 {
		t.Fatalf("resumes at %d", through)
	}
}

func TestAGapDoesNotImplyThePredecessor(t *testing.T) {
	headers := chain(2)
	v := NewVector()
	v.Defer(headers[1].ID(), 5)
	resumed := resume(t, v, headers...)
	if resumed.Position(headers[0].ID()).Through != 0 || !slices.Equal(resumed.Position(headers[1].ID()).Missing, Span(1, 5)) {
		t.Fatalf("positions %v and %v", resumed.Position(headers[0].ID()), resumed.Position(headers[1].ID()))
	}
}

func TestMergeOnlyMovesForward(t *testing.T) {
	headers := chain(3)
	behind, ahead := readThrough(headers[:1]), readThrough(headers)
	behind.Defer(headers[1].ID(), 4)
	want := ahead.Cursor("t")
	ahead.Merge(behind)
	behind.Merge(ahead)
	if ahead.Cursor("t") != want || behind.Cursor("t") != want {
		t.Fatalf("merged to %s and %s, want %s", ahead.Cursor("t"), behind.Cursor("t"), want)
	}
}

func TestBadCursorsNameTheirFault(t *testing.T) {
	good := readThrough(chain(1)).Cursor("t")
	for cursor, want := range map[string]error{
		"": ErrCursorMalformed, "not a cursor": ErrCursorMalformed, good[:len(good)-4]: ErrCursorMalformed,
		"Ag" + good[2:]: ErrCursorVersion, NewVector().Cursor("other"): ErrCursorPattern,
	} {
		if _, err := ParseCursor(cursor, "t"); !errors.Is(err, want) {
			t.Errorf("%q: %v, want %v", cursor, err, want)
		}
	}
}

// The fuzzer's bytes get a valid envelope, or it would only ever test the checksum.
func FuzzParseCursor(f *testing.F) {
	v := readThrough(chain(2))
	v.Defer(ID{1}, 9)
	seed, _ := base64.RawURLEncoding.DecodeString(v.Cursor("t"))
	envelope, marks := seed[:1+checksumBytes], seed[1+checksumBytes:len(seed)-checksumBytes]
	f.Add(marks)
	f.Add(marks[:len(marks)-1])
	f.Fuzz(func(t *testing.T, marks []byte) {
		_, _ = ParseCursor(string(marks), "t")
		data := slices.Concat(envelope, marks)
		parsed, err := ParseCursor(base64.RawURLEncoding.EncodeToString(binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data))), "t")
		if err == nil && resume(t, parsed).Cursor("t") != parsed.Cursor("t") {
			t.Fatal("the cursor changed in a round trip")
		}
	})
}
