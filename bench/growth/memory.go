package main

import (
	"context"
	"fmt"
	"os/exec"
	"time"

	"github.com/peerd-net/peerd/api"
	"github.com/peerd-net/peerd/internal/launch"
)

const usualStoredBytes = 1 << 30

// measureMemory fills one topic of three peers in bulk, and measures memory and disk.
func measureMemory(ctx context.Context, opts options, t *table) error {
	return withNetwork(ctx, opts, replicas, func(n *network) error {
		bulk := &series{via: n.peers[0], topic: "bulk"}
		small := &series{via: n.peers[0], topic: "small"}
		sizes := opts.sizes(usualStoredBytes / payloadBytes)
		for _, size := range sizes {
			t.begin("%s stored", api.Size(size*payloadBytes))
			if err := n.addBulkCosts(ctx, t, bulk, small, size, sizes[0]); err != nil {
				return err
			}
			if err := n.addIdleCosts(ctx, t); err != nil {
				return err
			}
			if err := n.addWear(ctx, t, small); err != nil {
				return err
			}
			if err := n.addRestartedMemory(ctx, t, bulk); err != nil {
				return err
			}
		}
		return readBack(ctx, n.peers[1], small.topic, small.count)
	})
}

// addBulkCosts fills a topic to size. A longer load has more chances of a high
// peak, so the peak of its last stretch, as long at each size, is given too.
func (n *network) addBulkCosts(ctx context.Context, t *table, bulk, small *series, size, stretch int) error {
	began, before := time.Now(), bulk.count
	early, err := anonymousMemory.peak(ctx, n.peers, func() error { return bulk.fill(ctx, size-stretch) })
	if err != nil {
		return err
	}
	late, err := anonymousMemory.peak(ctx, n.peers, func() error { return bulk.fill(ctx, size) })
	if err != nil {
		return err
	}
	t.add("bulk load", "messages/s", float64(size-before)/time.Since(began).Seconds())
	t.addMemory("peak memory under bulk load", max(early, late))
	t.addMemory("peak memory in its last "+api.Size(stretch*payloadBytes).String(), late)
	if err := n.awaitCopies(ctx, 1); err != nil {
		return err
	}
	disk, err := probe(allocatedBytes).over(ctx, n.peers)
	if err != nil {
		return err
	}
	t.add("disk per copy, highest", "× payload", disk.highest/float64((size+small.count)*payloadBytes))
	return nil
}

// addWear measures what one-message publishes make each peer write to its disk.
func (n *network) addWear(ctx context.Context, t *table, small *series) error {
	// Creating the topic is not to be counted.
	if err := small.extend(ctx, 1, 1, 1); err != nil {
		return err
	}
	for _, load := range []struct{ publishers, messages int }{{1, 2_000}, {64, 32_000}} {
		messages := max(10*load.publishers, int(n.Scale*float64(load.messages)))
		written, err := dirtiedBytes.increase(ctx, n.peers, func() error {
			if err := small.extend(ctx, messages, 1, load.publishers); err != nil {
				return err
			}
			return n.awaitCopies(ctx, 2)
		})
		if err != nil {
			return err
		}
		t.add(fmt.Sprintf("written per message and copy, %d publishing", load.publishers), "B", written/float64(messages*replicas))
	}
	return nil
}

// addRestartedMemory shows what the stored data costs, with no garbage left from loading it.
func (n *network) addRestartedMemory(ctx context.Context, t *table, bulk *series) error {
	for _, p := range n.peers {
		if _, err := restart(ctx, p); err != nil {
			return err
		}
	}
	if err := n.awaitCopies(ctx, 2); err != nil {
		return err
	}
	if err := pause(ctx, n.Idle/2); err != nil {
		return err
	}
	idle, err := anonymousMemory.over(ctx, n.peers)
	if err != nil {
		return err
	}
	t.addMemory("idle memory after a restart, highest", idle.highest)
	reading, err := anonymousMemory.peak(ctx, n.peers, func() error { return readBack(ctx, n.peers[1], bulk.topic, bulk.count) })
	if err != nil {
		return err
	}
	t.addMemory("peak memory reading it all", reading)
	return nil
}

// allocatedBytes asks du, so that the figure does not rest on the peer's own accounts.
func allocatedBytes(ctx context.Context, p *launch.Peer) (float64, error) {
	out, err := exec.CommandContext(ctx, "du", "-sk", p.DataDir()).Output()
	if err != nil {
		return 0, fmt.Errorf("du: %w", err)
	}
	var kibibytes float64
	_, err = fmt.Sscan(string(out), &kibibytes)
	return 1024 * kibibytes, err
}
