package main

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
)

// A load is a number of publishers that each wait for one request at a time.
type load struct {
	publishers, connections int
	batch                   int // Messages a request.
}

type publisher struct {
	id       uint32
	publish  publishFunc
	keyed    bool
	payloads [][]byte
	sent     uint32 // Messages acknowledged so far.
	// delivered, if set, is awaited after each request.
	delivered chan struct{}
}

type publishers []*publisher

func (l load) connect(c cluster, keyed bool) (publishers, error) {
	all := make(publishers, l.publishers)
	for i := range all {
		buffer := make([]byte, l.batch*payloadBytes)
		all[i] = &publisher{id: uint32(i), keyed: keyed, payloads: slices.Collect(slices.Chunk(buffer, payloadBytes))}
		if i >= l.connections {
			all[i].publish = all[i%l.connections].publish
			continue
		}
		var err error
		if all[i].publish, err = c.connect(); err != nil {
			return nil, err
		}
	}
	return all, nil
}

// publishFor keeps all publishers busy for d, and lets their last requests end.
func (all publishers) publishFor(ctx context.Context, d time.Duration) (sample, error) {
	group, ctx := errgroup.WithContext(ctx)
	latencies := make([][]time.Duration, len(all))
	start := time.Now()
	for i, p := range all {
		group.Go(func() error {
			for {
				began := time.Now()
				if err := p.send(ctx, len(p.payloads)); err != nil {
					return err
				}
				latencies[i] = append(latencies[i], time.Since(began))
				if time.Since(start) >= d {
					return nil
				}
			}
		})
	}
	err := group.Wait()
	elapsed := time.Since(start)
	requests := slices.Concat(latencies...)
	return newSample(len(requests)*len(all[0].payloads), elapsed, requests), err
}

func (all publishers) acknowledged() []uint32 {
	counts := make([]uint32, len(all))
	for i, p := range all {
		counts[i] = p.sent
	}
	return counts
}

// send publishes the next n messages in one request.
func (p *publisher) send(ctx context.Context, n int) error {
	now := time.Since(epoch)
	for i, payload := range p.payloads[:n] {
		stamp{p.id, p.sent + uint32(i), now}.write(payload)
	}
	key := ""
	if p.keyed {
		key = strconv.FormatUint(uint64(p.id)<<32|uint64(p.sent), 16)
	}
	if err := p.publish(ctx, p.payloads[:n], key); err != nil {
		return fmt.Errorf("publish: %w", err)
	}
	p.sent += uint32(n)
	if p.delivered == nil {
		return nil
	}
	select {
	case <-p.delivered:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("wait for the readers: %w", ctx.Err())
	}
}
