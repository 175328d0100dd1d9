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
	laterRestarts = 9
)

// A longTopic is a network of three peers with one topic.
type longTopic struct {
	*network
	series
	seeks []seek
}

// measureSeeks times what must not scan a topic, with a warm page cache. Each
// size has its own network, and they take turns, so that noise falls on both alike.
func measureSeeks(ctx context.Context, opts options, t *table) error {
	return withNetwork(ctx, opts, replicas, func(usual *network) error {
		return withNetwork(ctx, opts, replicas, func(large *network) error {
			return compareSeeks(ctx, t, []*longTopic{{network: usual}, {network: large}}, opts)
		})
	})
}

func compareSeeks(ctx context.Context, t *table, both []*longTopic, opts options) (err error) {
	for i, size := range opts.sizes(usualMessages) {
		t.begin("%d messages", size)
		l := both[i]
		l.series = series{via: l.peers[0], topic: "long"}
		if l.seeks, err = fillWithSeeks(ctx, &l.series, size); err != nil {
			return err
		}
	}
	// inTurns adds the median of each size's times.
	inTurns := func(name string, repeats int, timed func(l *longTopic, repeat int) (time.Duration, error)) error {
		times := make([][]time.Duration, len(both))
		for repeat := range repeats {
			for i, l := range both {
				took, err := timed(l, repeat)
				if err != nil {
					return fmt.Errorf("%s: %w", name, err)
				}
				times[i] = append(times[i], took)
			}
		}
		for _, each := range times {
			t.addTime(name+", median", percentile(each, 50))
		}
		return nil
	}
	startUp := func(l *longTopic, repeat int) (time.Duration, error) {
		return l.timeStartUp(ctx, l.peers[repeat%replicas])
	}
	if err := inTurns("start-up after a kill that follows the load", replicas, startUp); err != nil {
		return err
	}
	if err := inTurns("start-up after a later kill", laterRestarts, startUp); err != nil {
		return err
	}
	for i, k := range both[0].seeks {
		if err := inTurns(k.name, seekRepeats, func(l *longTopic, _ int) (time.Duration, error) { return l.timeSeek(ctx, l.seeks[i]) }); err != nil {
			return err
		}
	}
	for _, l := range both {
		for _, missed := range opts.sizes(usualMissed) {
			if err := l.addCatchUp(ctx, t, &l.series, missed); err != nil {
				return err
			}
		}
		if err := readBack(ctx, l.peers[2], l.topic, l.count); err != nil {
			return err
		}
	}
	return nil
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

// timeSeek times a read of one message.
func (l *longTopic) timeSeek(ctx context.Context, k seek) (time.Duration, error) {
	k.from.Limit = 1
	began, got := time.Now(), -1
	for message, err := range l.peers[1].Client.Messages(ctx, l.topic, k.from) {
		if err == nil {
			got, err = numberOf(message.Payload, l.count)
		}
		if err != nil {
			return 0, err
		}
	}
	if got != k.first {
		return 0, fmt.Errorf("read message %d where %d was due", got, k.first)
	}
	return time.Since(began), nil
}

// timeStartUp restarts a peer that is caught up, and leaves it so.
func (l *longTopic) timeStartUp(ctx context.Context, p *launch.Peer) (time.Duration, error) {
	if err := l.awaitCopies(ctx, 1); err != nil {
		return 0, err
	}
	took, err := restart(ctx, p)
	if err != nil {
		return 0, err
	}
	return took, l.awaitCopies(ctx, 1)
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
