package frame

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
)

// Limits on a publish, however it is sent.
const (
	MaxMessageBytes    = 1 << 20
	MaxRequestBytes    = 8 << 20
	MaxRequestMessages = 1_000_000
)

// What a publish past those limits is told.
var (
	ErrRequestTooLarge = errors.New("the request is larger than 8 MiB; publish the messages in several requests")
	ErrTooManyMessages = errors.New("the request has more than 1,000,000 messages; publish them in several requests")
)

// maxMetaEntries bounds the memory that the metadata of one frame can take.
const maxMetaEntries = 1 << 18

// Message is a payload and what travels with it.
type Message struct {
	Payload     []byte
	ContentType string
	Meta        map[string]string
}

// AnyMessage lets the client and the server use their own types without copying.
type AnyMessage interface {
	~struct {
		Payload     []byte
		ContentType string
		Meta        map[string]string
	}
}

// Messages encodes the messages of one frame. The content type and the
// metadata are written only where they change.
type Messages struct {
	contentType string
	meta        map[string]string
}

// Append adds the next message to dst.
func (e *Messages) Append(dst []byte, m Message) []byte {
	tag := uint64(len(m.Payload)) << 1
	if m.ContentType == e.contentType && (len(m.Meta)+len(e.meta) == 0 || maps.Equal(m.Meta, e.meta)) {
		return append(binary.AppendUvarint(dst, tag), m.Payload...)
	}
	e.contentType, e.meta = m.ContentType, m.Meta
	dst = appendString(binary.AppendUvarint(dst, tag|1), m.ContentType)
	dst = appendInt(dst, len(m.Meta))
	for key, value := range m.Meta {
		dst = appendString(appendString(dst, key), value)
	}
	return append(dst, m.Payload...)
}

// ParseMessages appends the messages in encoded to dst, and fails if there are
// more than limit. Neighbours with the same metadata share one map.
func ParseMessages[M AnyMessage](dst []M, encoded []byte, limit int) ([]M, error) {
	f := fields{rest: encoded}
	var m Message
	for entries := 0; len(f.rest) > 0; limit-- {
		if limit == 0 {
			f.fail("too many messages")
			break
		}
		tag := f.uint()
		if tag&1 == 1 {
			f.string(&m.ContentType)
			count := f.int()
			if count > maxMetaEntries-entries {
				f.fail("too much metadata")
				break
			}
			entries += count
			m.Meta = f.meta(count)
		}
		m.Payload = f.take(tag >> 1)
		dst = append(dst, M(m))
	}
	return dst, f.err
}

func (f *fields) meta(count int) map[string]string {
	if count == 0 {
		return nil
	}
	meta := map[string]string{}
	for ; count > 0 && f.err == nil; count-- {
		var key, value string
		f.string(&key)
		f.string(&value)
		meta[key] = value
	}
	return meta
}

// CheckSizes says why messages are too large for one publish, if they are.
func CheckSizes[M AnyMessage](messages []M) error {
	if len(messages) > MaxRequestMessages {
		return ErrTooManyMessages
	}
	total := 0
	for i := range messages {
		size := len(Message(messages[i]).Payload)
		if size > MaxMessageBytes {
			return fmt.Errorf("message %d has %d bytes, and the limit is 1 MiB (%d); split it, or publish a reference to it", i+1, size, MaxMessageBytes)
		}
		if total += size; total > MaxRequestBytes {
			return ErrRequestTooLarge
		}
	}
	return nil
}
