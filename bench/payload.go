package main

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"time"
)

// A payload is 256 bytes of text: a stamp in hex, then filler that depends on
// the stamp, so that a reader can check every byte.
const (
	payloadBytes = 256
	stampBytes   = 16
	headerBytes  = 2 * stampBytes
)

var epoch = time.Now()

var fillerPool = func() []byte {
	const letters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_"
	pool := make([]byte, 1<<20)
	for i := range pool {
		pool[i] = letters[rand.IntN(len(letters))]
	}
	return pool
}()

type stamp struct {
	publisher, sequence uint32
	sent                time.Duration // Since epoch.
}

func (s stamp) filler() []byte {
	const size = payloadBytes - headerBytes
	start := (s.publisher*16_381 + s.sequence*size) % uint32(len(fillerPool)-size)
	return fillerPool[start : start+size]
}

func (s stamp) write(payload []byte) {
	var raw [stampBytes]byte
	binary.BigEndian.PutUint32(raw[0:], s.publisher)
	binary.BigEndian.PutUint32(raw[4:], s.sequence)
	binary.BigEndian.PutUint64(raw[8:], uint64(s.sent))
	hex.Encode(payload, raw[:])
	copy(payload[headerBytes:], s.filler())
}

// A checker requires each publisher's messages whole, once and in order.
type checker struct {
	next []uint32 // By publisher.
}

func newChecker(publishers int) *checker {
	return &checker{next: make([]uint32, publishers)}
}

func (c *checker) check(payload []byte) (stamp, error) {
	var raw [stampBytes]byte
	if len(payload) != payloadBytes {
		return stamp{}, fmt.Errorf("read a message of %d bytes", len(payload))
	}
	_, err := hex.Decode(raw[:], payload[:headerBytes])
	s := stamp{binary.BigEndian.Uint32(raw[0:]), binary.BigEndian.Uint32(raw[4:]), time.Duration(binary.BigEndian.Uint64(raw[8:]))}
	if err != nil || s.publisher >= uint32(len(c.next)) || !bytes.Equal(payload[headerBytes:], s.filler()) {
		return s, fmt.Errorf("read a damaged message: %q", payload)
	}
	if want := c.next[s.publisher]; s.sequence != want {
		return s, fmt.Errorf("read message %d of publisher %d where %d was due", s.sequence, s.publisher, want)
	}
	c.next[s.publisher]++
	return s, nil
}
