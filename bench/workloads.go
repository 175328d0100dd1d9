package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	manyPublishers = 64
	bulkMessages   = 1000
	fanoutReaders  = 100
	// withKeys ends the name of a row that repeats another with deduplication keys.
	withKeys = "+keys"
)

type workload struct {
	name  string
	modes []string // The JetStream client modes that can do it.
	run   func(context.Context, cluster, trial) (sample, error)
}

var (
	singleModes = []string{modeSync, modeAsync}
	bulkModes   = []string{modeAsync, modeAtomic, modeFast}
)

var workloads = []workload{
	{"single", singleModes, publishing(load{publishers: 1, connections: 1, batch: 1})},
	{"concurrent", singleModes, publishing(load{publishers: manyPublishers, connections: 1, batch: 1})},
	{"connections", singleModes, publishing(load{publishers: manyPublishers, connections: manyPublishers, batch: 1})},
	{"bulk", bulkModes, bulk},
	{"replay", []string{modePull, modePush, modeDirect}, replay},
	{"fanout", []string{modePull, modePush}, fanout},
	{"single" + withKeys, singleModes, publishing(load{publishers: 1, connections: 1, batch: 1})},
	{"concurrent" + withKeys, singleModes, publishing(load{publishers: manyPublishers, connections: 1, batch: 1})},
	{"bulk" + withKeys, bulkModes, bulk},
}

// A sample is the outcome of one run.
type sample struct {
	rate     float64       // Messages a second; deliveries, in the fanout row.
	p50, p99 time.Duration // Zero where the row has no latency.
}

func newSample(messages int, elapsed time.Duration, latencies []time.Duration) sample {
	s := sample{rate: float64(messages) / elapsed.Seconds()}
	if n := len(latencies); n > 0 {
		slices.Sort(latencies)
		s.p50, s.p99 = latencies[n/2], latencies[n*99/100]
	}
	return s
}

func publishing(l load) func(context.Context, cluster, trial) (sample, error) {
	return func(ctx context.Context, c cluster, t trial) (sample, error) {
		publishers, err := l.connect(c, strings.HasSuffix(t.workload.name, withKeys))
		if err != nil {
			return sample{}, err
		}
		if _, err := publishers.publishFor(ctx, warmUp(t)); err != nil {
			return sample{}, err
		}
		profiled := profile(ctx, c, t)
		s, err := publishers.publishFor(ctx, t.Duration)
		if err := errors.Join(err, profiled()); err != nil {
			return sample{}, err
		}
		return s, readBack(ctx, c, publishers.acknowledged())
	}
}

func warmUp(t trial) time.Duration { return t.Duration / 10 }

func bulk(ctx context.Context, c cluster, t trial) (sample, error) {
	return publishing(load{publishers: t.BulkPublishers, connections: t.BulkPublishers, batch: bulkMessages})(ctx, c, t)
}

// readBack reads every acknowledged message, given as a count for each publisher.
func readBack(ctx context.Context, c cluster, acknowledged []uint32) error {
	remaining := 0
	for _, n := range acknowledged {
		remaining += int(n)
	}
	checker := newChecker(len(acknowledged))
	var wrong error
	err := c.read(ctx, 1, func(payload []byte) bool {
		_, wrong = checker.check(payload)
		remaining--
		return wrong == nil && remaining > 0
	})
	if err := errors.Join(wrong, err); err != nil {
		return fmt.Errorf("read back, with %d messages to go: %w", remaining, err)
	}
	if !slices.Equal(checker.next, acknowledged) {
		return fmt.Errorf("read back %v messages of the publishers, but %v were acknowledged", checker.next, acknowledged)
	}
	return nil
}

// replay reads a stored topic from start to end, as often as the time allows.
func replay(ctx context.Context, c cluster, t trial) (sample, error) {
	publishers, err := load{publishers: 1, connections: 1, batch: bulkMessages}.connect(c, false)
	if err != nil {
		return sample{}, err
	}
	for left := t.ReplayMessages; left > 0; left -= bulkMessages {
		if err := publishers[0].send(ctx, min(left, bulkMessages)); err != nil {
			return sample{}, err
		}
	}
	stored := publishers.acknowledged()
	if err := readBack(ctx, c, stored); err != nil { // Warms the caches, and lets the third copy catch up.
		return sample{}, err
	}
	profiled := profile(ctx, c, t)
	start, messages := time.Now(), 0
	for ; err == nil && time.Since(start) < t.Duration; messages += t.ReplayMessages {
		err = readBack(ctx, c, stored)
	}
	s := newSample(messages, time.Since(start), nil)
	return s, errors.Join(err, profiled())
}

// fanout has each publisher send its next message only when every reader has
// the last one. Otherwise the readers would fall behind, and this would be a replay.
func fanout(ctx context.Context, c cluster, t trial) (sample, error) {
	publishers, err := load{publishers: manyPublishers, connections: 1, batch: 1}.connect(c, false)
	if err != nil {
		return sample{}, err
	}
	for _, p := range publishers {
		p.delivered = make(chan struct{}, 1)
	}
	readers, ctx := errgroup.WithContext(ctx)
	reading, stopReading := context.WithCancel(ctx)
	defer stopReading()
	var measuring atomic.Bool
	deliveries := make([]atomic.Int64, len(publishers))
	latencies := make([][]time.Duration, fanoutReaders)
	for reader := range fanoutReaders {
		readers.Go(func() error {
			checker := newChecker(len(publishers))
			var wrong error
			err := c.read(reading, reader, func(payload []byte) bool {
				var s stamp
				if s, wrong = checker.check(payload); wrong != nil {
					return false
				}
				if measuring.Load() {
					latencies[reader] = append(latencies[reader], time.Since(epoch)-s.sent)
				}
				if deliveries[s.publisher].Add(1)%fanoutReaders == 0 {
					publishers[s.publisher].delivered <- struct{}{}
				}
				return true
			})
			if reading.Err() != nil {
				return wrong
			}
			return errors.Join(wrong, err)
		})
	}

	var s sample
	if _, err = publishers.publishFor(ctx, warmUp(t)); err == nil {
		measuring.Store(true)
		profiled := profile(ctx, c, t)
		s, err = publishers.publishFor(ctx, t.Duration)
		err = errors.Join(err, profiled())
	}
	stopReading()
	if err := errors.Join(readers.Wait(), err); err != nil {
		return sample{}, err
	}
	delivery := newSample(0, t.Duration, slices.Concat(latencies...))
	delivery.rate = s.rate * fanoutReaders
	return delivery, nil
}
