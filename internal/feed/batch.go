package feed

import (
	"crypto/ed25519"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"maps"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/peerd-net/peerd/internal/wire"
)

// A batch is encoded once, as
//
//	version (1 byte) | signature (64) | uvarint length | wire.BatchHeader | messages
//
// Each message is uvarint(length<<1 | switched), then, if switched, the uvarint
// number of the attributes that apply from here on (0 for none), then the payload.
const (
	batchVersion = 1
	batchKind    = "batch"
	signedFrom   = 1 + ed25519.SignatureSize

	// MaxBatchBytes bounds an encoded batch: the largest request, plus framing.
	MaxBatchBytes = 12 << 20
	// MaxMessageBytes bounds a payload.
	MaxMessageBytes = 1 << 20
)

// Message is a payload and what travels with it.
type Message struct {
	Payload     []byte
	ContentType string
	Meta        map[string]string
}

// Point is an entry of a vector clock: a feed up to and including Seq.
type Point struct {
	Feed ID
	Seq  uint64
}

// Batch is consecutive messages of one feed under one signature. It is immutable.
type Batch struct {
	Header
	Feed        ID
	First, Last uint64
	// Clock is the Lamport clock. Time is data, never order.
	Clock uint64
	Time  time.Time
	// Deps is what changed in the publisher's vector clock since its previous batch.
	Deps         []Point
	PayloadBytes int64
	Raw          []byte

	attributes []*wire.MessageAttributes
	body       []byte
}

// Draft is a batch before it is signed.
type Draft struct {
	Header   Header
	First    uint64
	Clock    uint64
	Time     time.Time
	Deps     []Point
	Messages []Message
}

// Seal encodes and signs a draft with at least one message.
func Seal(key ed25519.PrivateKey, d Draft) *Batch {
	header := &wire.BatchHeader{
		Feed: d.Header.Proto(), First: d.First, Count: uint32(len(d.Messages)),
		Clock: d.Clock, UnixMilli: d.Time.UnixMilli(),
	}
	for i := range d.Deps {
		header.Dependencies = append(header.Dependencies, &wire.FeedPoint{Feed: d.Deps[i].Feed[:], Sequence: d.Deps[i].Seq})
	}
	payloadBytes, bodyBytes := 0, 0
	for i, m := range d.Messages {
		payloadBytes += len(m.Payload)
		bodyBytes += len(m.Payload) + uvarintLen(len(m.Payload)<<1)
		if switches(d.Messages, i) {
			if m.hasAttributes() {
				header.Attributes = append(header.Attributes, &wire.MessageAttributes{ContentType: m.ContentType, Meta: m.Meta})
			}
			bodyBytes += uvarintLen(len(header.Attributes))
		}
	}
	encoded := wire.Marshal(header)
	raw := make([]byte, signedFrom, signedFrom+binary.MaxVarintLen32+len(encoded)+bodyBytes)
	raw[0] = batchVersion
	raw = append(binary.AppendUvarint(raw, uint64(len(encoded))), encoded...)
	bodyFrom := len(raw)
	raw = appendMessages(raw, d.Messages)
	copy(raw[1:], ed25519.Sign(key, wire.Digest(batchKind, raw[signedFrom:])))
	return &Batch{
		Header: d.Header, Feed: d.Header.ID(), First: d.First, Last: d.First + uint64(len(d.Messages)) - 1,
		Clock: d.Clock, Time: time.UnixMilli(header.UnixMilli).UTC(), Deps: d.Deps,
		PayloadBytes: int64(payloadBytes), Raw: raw, attributes: header.Attributes, body: raw[bodyFrom:],
	}
}

func appendMessages(dst []byte, messages []Message) []byte {
	var attributes uint64
	for i, m := range messages {
		length := uint64(len(m.Payload)) << 1
		switch {
		case !switches(messages, i):
			dst = binary.AppendUvarint(dst, length)
		case m.hasAttributes():
			attributes++
			dst = binary.AppendUvarint(binary.AppendUvarint(dst, length|1), attributes)
		default:
			dst = append(binary.AppendUvarint(dst, length|1), 0)
		}
		dst = append(dst, m.Payload...)
	}
	return dst
}

// EncodedSize is an upper bound on what messages add to a batch.
func EncodedSize(messages []Message) int {
	const fieldOverhead = 12
	size := 0
	for i, m := range messages {
		size += len(m.Payload) + uvarintLen(len(m.Payload)<<1)
		if i == 0 || switches(messages, i) {
			size += fieldOverhead + len(m.ContentType)
			for key, value := range m.Meta {
				size += fieldOverhead + len(key) + len(value)
			}
		}
	}
	return size
}

func (m *Message) hasAttributes() bool { return m.ContentType != "" || len(m.Meta) > 0 }

// switches reports whether message i has other attributes than the one before.
func switches(messages []Message, i int) bool {
	m := &messages[i]
	if i == 0 {
		return m.hasAttributes()
	}
	before := &messages[i-1]
	return m.ContentType != before.ContentType || len(m.Meta)+len(before.Meta) > 0 && !maps.Equal(m.Meta, before.Meta)
}

func uvarintLen(n int) int {
	length := 1
	for ; n >= 0x80; n >>= 7 {
		length++
	}
	return length
}

// ErrMalformed reports bytes that are not a batch.
var ErrMalformed = errors.New("malformed batch")

// Parse checks the structure of a batch, but not its signature. The result aliases raw.
func Parse(raw []byte) (*Batch, error) {
	if len(raw) <= signedFrom || len(raw) > MaxBatchBytes {
		return nil, fmt.Errorf("%w: it is %d bytes long", ErrMalformed, len(raw))
	}
	if raw[0] != batchVersion {
		return nil, fmt.Errorf("%w: format %d is unknown to this release; upgrade peerd", ErrMalformed, raw[0])
	}
	length, n := binary.Uvarint(raw[signedFrom:])
	if n <= 0 || length > uint64(len(raw)-signedFrom-n) {
		return nil, fmt.Errorf("%w: its header is cut short", ErrMalformed)
	}
	rest := raw[signedFrom+n:]
	b := &Batch{Raw: raw, body: rest[length:]}
	if err := b.parseHeader(rest[:length]); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	if !b.measureBody() {
		return nil, fmt.Errorf("%w: its messages do not match its header", ErrMalformed)
	}
	return b, nil
}

func (b *Batch) parseHeader(encoded []byte) (err error) {
	var header wire.BatchHeader
	if err := proto.Unmarshal(encoded, &header); err != nil {
		return err
	}
	if b.Header, err = HeaderFromProto(header.Feed); err != nil {
		return err
	}
	if header.First == 0 || header.Count == 0 || max(header.First, header.Clock) > MaxSequence/2 {
		return errors.New("its counters are out of range")
	}
	b.Feed, b.First, b.Last = b.ID(), header.First, header.First+uint64(header.Count)-1
	b.Clock, b.Time, b.attributes = header.Clock, time.UnixMilli(header.UnixMilli).UTC(), header.Attributes
	for _, dep := range header.Dependencies {
		id, err := IDFromBytes(dep.Feed)
		if err != nil || id == b.Feed || dep.Sequence > MaxSequence {
			return errors.New("a dependency is impossible")
		}
		b.Deps = append(b.Deps, Point{id, dep.Sequence})
	}
	return nil
}

// measureBody walks the messages once, so that Messages needs no checks.
func (b *Batch) measureBody() bool {
	rest := b.body
	for range b.Count() {
		tag, n := binary.Uvarint(rest)
		if n <= 0 {
			return false
		}
		if rest = rest[n:]; tag&1 == 1 {
			number, n := binary.Uvarint(rest)
			if n <= 0 || number > uint64(len(b.attributes)) {
				return false
			}
			rest = rest[n:]
		}
		length := tag >> 1
		if length > uint64(min(len(rest), MaxMessageBytes)) {
			return false
		}
		b.PayloadBytes += int64(length)
		rest = rest[length:]
	}
	return len(rest) == 0
}

// Verify checks that the feed's publisher signed the batch.
func (b *Batch) Verify() error {
	if !ed25519.Verify(b.Key[:], wire.Digest(batchKind, b.Raw[signedFrom:]), b.Raw[1:signedFrom]) {
		return fmt.Errorf("batch %s: %w", MessageID(b.Feed, b.First), wire.ErrForged)
	}
	return nil
}

// Outline is the batch without its messages; its Raw is nil.
func (b *Batch) Outline() *Batch {
	outline := *b
	outline.Raw, outline.attributes, outline.body = nil, nil, nil
	return &outline
}

// Count is the number of messages.
func (b *Batch) Count() int { return int(b.Last - b.First + 1) }

// Ranges is the batch's sequences.
func (b *Batch) Ranges() Ranges { return Span(b.First, b.Last) }

// Messages yields the messages from first to last with their sequences.
// Payloads and Meta alias the batch and must not be changed.
func (b *Batch) Messages(first, last uint64) iter.Seq2[uint64, Message] {
	return func(yield func(uint64, Message) bool) {
		var m Message
		rest := b.body
		for seq := b.First; seq <= min(last, b.Last); seq++ {
			tag, n := binary.Uvarint(rest)
			if rest = rest[n:]; tag&1 == 1 {
				number, n := binary.Uvarint(rest)
				if rest, m = rest[n:], (Message{}); number > 0 {
					m.ContentType, m.Meta = b.attributes[number-1].ContentType, b.attributes[number-1].Meta
				}
			}
			length := tag >> 1
			m.Payload, rest = rest[:length:length], rest[length:]
			if seq >= first && !yield(seq, m) {
				return
			}
		}
	}
}
