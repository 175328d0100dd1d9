package feed

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"slices"
)

// A cursor is the unpadded base64url of
//
//	version (1 byte) | CRC-32 of the pattern | marks | CRC-32 of all that
//
// Each mark is a feed id, its lineage, and as uvarints its generation, its
// position, and the number and bounds of its holes.
const (
	cursorVersion = 1
	checksumBytes = 4
)

// The ways in which a cursor can be unusable.
var (
	ErrCursorMalformed = errors.New("the cursor is malformed or cut short; pass it exactly as a read returned it")
	ErrCursorVersion   = errors.New("the cursor is not in a format that this release knows; check that it is a cursor, or upgrade this peer")
	ErrCursorPattern   = errors.New("the cursor belongs to another topic or pattern; use it with the one that it came from")
)

// Cursor encodes the vector for a read of pattern. It lists only what no other entry implies.
func (v *Vector) Cursor(pattern string) string {
	var listed []ID
	for id, m := range v.marks {
		if m.Through > m.implied || len(m.Missing) > 0 {
			listed = append(listed, id)
		}
	}
	slices.SortFunc(listed, ID.Compare)
	data := append(make([]byte, 0, 16+32*len(listed)), cursorVersion)
	data = binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE([]byte(pattern)))
	for _, id := range listed {
		m := v.marks[id]
		data = append(append(data, id[:]...), m.lineage[:]...)
		for _, number := range append([]uint64{m.generation, m.Through, uint64(len(m.Missing))}, m.Missing.Pairs()...) {
			data = binary.AppendUvarint(data, number)
		}
	}
	return base64.RawURLEncoding.EncodeToString(binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data)))
}

// ParseCursor reverses Cursor.
func ParseCursor(cursor, pattern string) (*Vector, error) {
	data, err := base64.RawURLEncoding.DecodeString(cursor)
	if err != nil || len(data) < 1+2*checksumBytes {
		return nil, ErrCursorMalformed
	}
	if data[0] != cursorVersion {
		return nil, ErrCursorVersion
	}
	data, checksum := data[:len(data)-checksumBytes], data[len(data)-checksumBytes:]
	if crc32.ChecksumIEEE(data) != binary.BigEndian.Uint32(checksum) {
		return nil, ErrCursorMalformed
	}
	if crc32.ChecksumIEEE([]byte(pattern)) != binary.BigEndian.Uint32(data[1:]) {
		return nil, ErrCursorPattern
	}
	v := NewVector()
	for rest := data[1+checksumBytes:]; len(rest) > 0; {
		var ok bool
		if rest, ok = v.parseMark(rest); !ok {
			return nil, ErrCursorMalformed
		}
	}
	return v, nil
}

func (v *Vector) parseMark(data []byte) (rest []byte, ok bool) {
	const fixedBytes = len(ID{}) + len(lineage{})
	if len(data) < fixedBytes {
		return nil, false
	}
	id, line := ID(data[:len(ID{})]), lineage(data[len(ID{}):fixedBytes])
	head, rest, ok := uvarints(data[fixedBytes:], 3)
	if !ok || head[2] > maxHoles || v.marks[id] != nil {
		return nil, false
	}
	pairs, rest, ok := uvarints(rest, 2*int(head[2]))
	missing, err := RangesFromPairs(pairs)
	if !ok || err != nil || missing.Last() > head[1] {
		return nil, false
	}
	v.mark(id, line, head[0]).Position = Position{Through: head[1], Missing: missing}
	return rest, true
}

func uvarints(data []byte, count int) (numbers []uint64, rest []byte, ok bool) {
	for range count {
		number, n := binary.Uvarint(data)
		if n <= 0 || number > MaxSequence {
			return nil, nil, false
		}
		numbers, data = append(numbers, number), data[n:]
	}
	return numbers, data, true
}
