package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"iter"
	"math/rand/v2"
	"time"

	"github.com/peerd-net/peerd/api"
	"github.com/peerd-net/peerd/internal/launch"
)

const (
	payloadBytes   = 256
	numberBytes    = 8
	bulkMessages   = 1000 // In one request.
	bulkPublishers = 4
)

// noise fills payloads, so that they cannot be compressed.
var noise = func() []byte {
	pool := make([]byte, 16*mebibyte)
	_, _ = rand.NewChaCha8([32]byte{}).Read(pool) // Never fails.
	return pool
}()

func filler(number uint64) []byte {
	const size = payloadBytes - numberBytes
	return noise[number*size%uint64(len(noise)-size):][:size]
}

// appendPayload adds the message with a number, from which a reader can check every byte.
func appendPayload(to []byte, number int) []byte {
	return append(binary.BigEndian.AppendUint64(to, uint64(number)), filler(uint64(number))...)
}

// numberOf returns the number of a message, which must be whole and below limit.
func numberOf(payload []byte, limit int) (int, error) {
	if len(payload) == payloadBytes {
		if number := binary.BigEndian.Uint64(payload); number < uint64(limit) && bytes.Equal(payload[numberBytes:], filler(number)) {
			return int(number), nil
		}
	}
	return 0, fmt.Errorf("read a message that was not published: %.16x", payload)
}

// checkAll requires the messages numbered 0 to count-1, each once, and no others.
func checkAll(messages iter.Seq2[api.Message, error], count int) error {
	seen, read := make([]bool, count), 0
	for message, err := range messages {
		if err != nil {
			return fmt.Errorf("read back: %w", err)
		}
		number, err := numberOf(message.Payload, count)
		if err != nil {
			return err
		}
		if seen[number] {
			return fmt.Errorf("read message %d twice", number)
		}
		seen[number] = true
		read++
	}
	if read != count {
		return fmt.Errorf("read back %d of %d messages", read, count)
	}
	return nil
}

func readBack(ctx context.Context, p *launch.Peer, pattern string, count int) error {
	return checkAll(p.Client.Messages(ctx, pattern, api.ReadOptions{}), count)
}

// publish sends count messages, numbered from first, in one request, and returns how long that took.
func publish(ctx context.Context, p *launch.Peer, topic string, first, count int) (time.Duration, error) {
	messages, buffer := make([]api.Outgoing, count), make([]byte, 0, count*payloadBytes)
	for i := range messages {
		buffer = appendPayload(buffer, first+i)
		messages[i].Payload = buffer[i*payloadBytes:]
	}
	began := time.Now()
	receipt, err := p.Client.PublishBatch(ctx, topic, messages)
	if err == nil && (!receipt.Replicated || receipt.Count != count) {
		err = fmt.Errorf("a publish of %d messages was not replicated in time: %+v", count, receipt)
	}
	return time.Since(began), err
}

// A series is a topic whose messages are numbered from 0.
type series struct {
	via   *launch.Peer
	topic string
	count int
}

// extend publishes more messages.
func (s *series) extend(ctx context.Context, more, perRequest, publishers int) error {
	first := s.count
	s.count += more
	return inParallel(ctx, (more+perRequest-1)/perRequest, publishers, func(ctx context.Context, i int) error {
		_, err := publish(ctx, s.via, s.topic, first+i*perRequest, min(perRequest, more-i*perRequest))
		return err
	})
}

// fill publishes in bulk until there are count messages.
func (s *series) fill(ctx context.Context, count int) error {
	return s.extend(ctx, max(0, count-s.count), bulkMessages, bulkPublishers)
}
