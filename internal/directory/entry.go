package directory

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"unique"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/peerd-net/peerd/internal/feed"
	"github.com/peerd-net/peerd/internal/wire"
)

const recordKind = "directory"

// entry is a record as it is kept in memory: what readers need, and the stored
// bytes, which are a fraction of the size of the decoded record. It is
// immutable once it is in the table.
type entry struct {
	Topic           // Name is the record's key, whatever its kind.
	explicit *Patch // Nil if nothing is set.
	stored   []byte // An encoded wire.Signed.
}

// newEntry leaves the effective settings for the table to resolve.
func newEntry(r *record, signed *wire.Signed) *entry {
	e := &entry{
		Topic:    Topic{Name: r.Key, Exists: r.Exists, Digest: digestOf(signed.Body)},
		explicit: explicitSettings(r),
		stored:   wire.Marshal(&wire.Signed{Body: signed.Body, Key: signed.Key, Signature: signed.Signature}),
	}
	members := make([]Member, 0, len(r.Members))
	for _, member := range r.Members {
		if state := State(member.State); state != Gone {
			// Thousands of topics name the same few peers.
			members = append(members, Member{Peer: unique.Make(peer.ID(member.Peer)).Value(), State: state})
		}
	}
	e.Members = members[:len(members):len(members)]
	if len(r.Floors) > 0 {
		e.Purged = make(map[feed.ID]uint64, len(r.Floors))
		for _, floor := range r.Floors {
			e.Purged[feed.ID(floor.Feed)] = floor.Through
		}
	}
	return e
}

// digestOf uses a cryptographic hash because a bucket's digest is the sum of its records'.
func digestOf(body []byte) uint64 {
	sum := sha256.Sum256(body)
	return binary.BigEndian.Uint64(sum[:])
}

func (e *entry) signed() *wire.Signed {
	signed := new(wire.Signed)
	mustDecode(e.stored, signed)
	return signed
}

func (e *entry) record() *record {
	r := new(record)
	mustDecode(e.signed().Body, r)
	return r
}

// mustDecode is for bytes that this process has encoded or decoded before.
func mustDecode(data []byte, into proto.Message) {
	if err := (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(data, into); err != nil {
		panic(fmt.Sprintf("decode a directory entry: %v", err))
	}
}

// decode returns the valid record inside an envelope. It does not check the signature.
func decode(signed *wire.Signed) (*record, error) {
	if size := len(signed.GetBody()); size > maxRecordBytes {
		return nil, fmt.Errorf("%w: %d bytes, but the limit is %d", ErrInvalid, size, maxRecordBytes)
	}
	r := new(record)
	if err := (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(signed.GetBody(), r); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	return r, validate(r)
}
