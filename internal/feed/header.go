// Package feed defines what topics are made of: feeds, their signed batches,
// what a peer holds of them, and cursors. It does no I/O.
package feed

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"strconv"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peerd-net/peerd/internal/wire"
)

// maxTopicBytes leaves room for the prefix and suffix of internal topics.
const maxTopicBytes = 320

// ID names a feed: 128 bits of the hash of its header.
type ID [16]byte

func (id ID) String() string { return hex.EncodeToString(id[:]) }

// Compare orders ids by their bytes.
func (id ID) Compare(other ID) int { return bytes.Compare(id[:], other[:]) }

// IDFromBytes checks the length of an id from the wire.
func IDFromBytes(raw []byte) (ID, error) {
	if len(raw) != len(ID{}) {
		return ID{}, errors.New("a feed id is not 16 bytes long")
	}
	return ID(raw), nil
}

// MessageID is the id that users see.
func MessageID(feed ID, seq uint64) string {
	return string(AppendMessageID(make([]byte, 0, 56), feed, seq))
}

// AppendMessageID appends MessageID to dst.
func AppendMessageID(dst []byte, feed ID, seq uint64) []byte {
	return strconv.AppendUint(append(hex.AppendEncode(dst, feed[:]), '-'), seq, 10)
}

// Header describes a feed: what one peer publishes to one topic during one run.
type Header struct {
	Topic string
	Key   [ed25519.PublicKeySize]byte
	// Nonce is random, so a crash or a restored disk never reuses a message id.
	Nonce [16]byte
	// Generation is higher than that of every predecessor.
	Generation uint64
	// Previous is the publisher's preceding feed, if any, and PreviousLast the
	// last sequence that it knew of it.
	Previous     ID
	PreviousLast uint64
}

// ID hashes every field, so a header is its own proof.
func (h Header) ID() ID {
	data := append(make([]byte, 0, 160), "peerd/1/feed\x00"...)
	data = append(append(append(data, h.Key[:]...), h.Nonce[:]...), h.Previous[:]...)
	data = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(data, h.Generation), h.PreviousLast)
	sum := sha256.Sum256(append(data, h.Topic...))
	return ID(sum[:16])
}

// Publisher is the peer that writes the feed.
func (h Header) Publisher() peer.ID { return wire.PeerID(h.Key[:]) }

// Proto is the header's wire form.
func (h Header) Proto() *wire.FeedHeader {
	out := &wire.FeedHeader{Topic: h.Topic, Key: h.Key[:], Nonce: h.Nonce[:], Generation: h.Generation}
	if h.PreviousLast > 0 {
		out.Previous, out.PreviousLast = h.Previous[:], h.PreviousLast
	}
	return out
}

var errHeader = errors.New("the feed header is malformed")

// HeaderFromProto checks and reverses Proto.
func HeaderFromProto(p *wire.FeedHeader) (Header, error) {
	h := Header{Topic: p.GetTopic(), Generation: p.GetGeneration(), PreviousLast: p.GetPreviousLast()}
	if h.Topic == "" || len(h.Topic) > maxTopicBytes || len(p.Key) != len(h.Key) || len(p.Nonce) != len(h.Nonce) ||
		h.Generation > MaxSequence || h.PreviousLast > MaxSequence {
		return Header{}, errHeader
	}
	copy(h.Key[:], p.Key)
	copy(h.Nonce[:], p.Nonce)
	if h.PreviousLast == 0 {
		return h, nil
	}
	var err error
	h.Previous, err = IDFromBytes(p.Previous)
	return h, err
}
