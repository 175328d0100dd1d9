package main

import (
	"context"
	"fmt"
	"time"

	"github.com/peerd-net/peerd/api"
	"github.com/peerd-net/peerd/internal/launch"
)

const (
	usualMessages = 1_000_000
	usualMissed   = 10_000
	seekRepeats   = 101
	restartRounds = 3
)

// measureSeeks times what must not scan a topic, on three peers with a warm page cache.
func measureSeeks(ctx context.Context, opts options, t *table) error {
	return withNetwork(ctx, opts, replicas, func(n *network) error {
		s := &series{via: n.peers[0], topic: "long"}
		for _, size := range opts.sizes(usualMessages) {
			t.begin("%d messages", size)
			seeks, err := fillWithSeeks(ctx, s, size)
			if err != nil {
				return err
			}
			if err := n.addStartUp(ctx, t); err != nil {
				return err
			}
			for _, k := range seeks {
				took, err := k.median(ctx, n.peers[1], s)
				if err != nil {
					return fmt.Errorf("%s: %w", k.name, err)
				}
				t.addTime(k.name+", median", took)
			}
			for _, missed := range opts.sizes(usualMissed) {
				if err := n.addCatchUp(ctx, t, s, missed); err != nil {
					return err
				}
			}
		}
		return readBack(ctx, n.peers[2], s.topic, s.count)
	})
}

// A seek is a way to start reading, and the message that must come first.
type seek struct {
	name  string
	from  api.ReadOptions
	first int
}

// fillWithSeeks fills a topic to size, and returns seeks to its end and to a point far from both ends.
func fillWithSeeks(ctx context.Context, s *series, size int) ([]seek, error) {
	// Requests that travel together arrive in any order, so those sought go alone.
	alone := func() error { return s.extend(ctx, min(bulkMessages, size/10), bulkMessages, 1) }
	if err := s.fill(ctx, size*61/100); err != nil {
		return nil, err
	}
	reader, err := s.via.Client.Read(ctx, s.topic, api.ReadOptions{Since: api.SinceNew})
	if err != nil {
		return nil, err
	}
	cursor, inside := reader.Cursor(), s.count
	reader.Close()
	// A message's time is in milliseconds. An instant stands in for since=10m,
	// which a peer turns into one, since it names the same message at each repeat.
	instant := time.Now().Add(5 * time.Millisecond)
	if err := pause(ctx, 10*time.Millisecond); err != nil {
		return nil, err
	}
	if err := alone(); err != nil {
		return nil, err
	}
	if err := s.fill(ctx, size-min(bulkMessages, size/10)); err != nil {
		return nil, err
	}
	if err := alone(); err != nil {
		return nil, err
	}
	return []seek{
		{"since=last", api.ReadOptions{Since: api.SinceLast}, s.count - 1},
		{"since=TIME", api.ReadOptions{Since: instant.Format(time.RFC3339Nano)}, inside},
		{"resume from a cursor", api.ReadOptions{Cursor: cursor}, inside},
	}, nil
}

// median times reads of one message.
func (k seek) median(ctx context.Context, p *launch.Peer, s *series) (time.Duration, error) {
	k.from.Limit = 1
	var times []time.Duration
	for range seekRepeats {
		began, got := time.Now(), -1
		for message, err := range p.Client.Messages(ctx, s.topic, k.from) {
			if err == nil {
				got, err = numberOf(message.Payload, s.count)
			}
			if err != nil {
				return 0, err
			}
		}
		times = append(times, time.Since(began))
		if got != k.first {
			return 0, fmt.Errorf("read message %d where %d was due", got, k.first)
		}
	}
	return percentile(times, 50), nil
}

// addStartUp kills and starts each peer in turn. The first round has the load to recover.
func (n *network) addStartUp(ctx context.Context, t *table) error {
	var times []time.Duration
	for i := range restartRounds * len(n.peers) {
		if err := n.awaitCopies(ctx, 1); err != nil {
			return err
		}
		took, err := restart(ctx, n.peers[i%len(n.peers)])
		if err != nil {
			return err
		}
		times = append(times, took)
	}
	t.addTime("start-up after a kill that follows the load, median", percentile(times[:len(n.peers)], 50))
	t.addTime("start-up after a later kill, median", percentile(times[len(n.peers):], 50))
	return n.awaitCopies(ctx, 1)
}

// addCatchUp lets a keeper miss some messages, and measures from its start until it stores as much as the publisher.
func (n *network) addCatchUp(ctx context.Context, t *table, s *series, missed int) error {
	absent, others := n.peers[2], n.peers[:2]
	absent.Kill()
	if err := s.fill(ctx, s.count+missed); err != nil {
		return err
	}
	full, err := s.via.Client.Status(ctx)
	if err != nil {
		return err
	}
	began := time.Now()
	sent, err := sentBytes.increase(ctx, others, func() error {
		if _, err := restart(ctx, absent); err != nil {
			return err
		}
		return poll(ctx, 2*time.Millisecond, "the keeper to catch up", func() error {
			status, err := absent.Client.Status(ctx)
			if err == nil && status.StoredBytes != full.StoredBytes {
				return fmt.Errorf("it stores %d of %d bytes", status.StoredBytes, full.StoredBytes)
			}
			return err
		})
	})
	if err != nil {
		return err
	}
	t.addTime(fmt.Sprintf("start and catch up on %d messages", missed), time.Since(began))
	t.add(fmt.Sprintf("sent to catch up on %d messages", missed), "× payload", sent/float64(missed*payloadBytes))
	return n.awaitCopies(ctx, 1)
}
