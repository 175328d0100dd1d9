package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/peerd-net/peerd/api"
	"github.com/peerd-net/peerd/internal/launch"
)

const (
	usualPeers = 10
	// fewestPeers leaves a replacement when a fifth die.
	fewestPeers      = 5
	messagesPerTopic = 1000
	liveMessages     = 100
	liveInterval     = 100 * time.Millisecond
	// joinTime lets news of the joiners die down, and the connections that only joining needed close.
	joinTime = 15 * time.Second
	// meshTime lets gossipsub graft the readers, which it does once a second.
	meshTime = 3 * time.Second
)

// measurePeers gives a network as many topics as peers, so that a peer's share is the same at each size.
func measurePeers(ctx context.Context, opts options, t *table) error {
	for i, size := range opts.sizes(usualPeers) {
		size = max(size, (i+1)*fewestPeers)
		t.begin("%d peers", size)
		err := withNetwork(ctx, opts, size, func(n *network) error {
			for i, p := range n.peers {
				if _, err := publish(ctx, p, "site."+p.Name, i*messagesPerTopic, messagesPerTopic); err != nil {
					return err
				}
			}
			if err := n.awaitCopies(ctx, size); err != nil {
				return err
			}
			if err := pause(ctx, joinTime); err != nil {
				return err
			}
			for _, add := range []func(context.Context, *table) error{n.addIdleCosts, n.addLinks, n.addDelivery, n.addRestoration} {
				if err := add(ctx, t); err != nil {
					return err
				}
			}
			return readBack(ctx, n.peers[0], "site.*", size*messagesPerTopic)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (n *network) addLinks(ctx context.Context, t *table) error {
	for _, kind := range []struct{ name, series string }{{"neighbors", "peerd_neighbors"}, {"connections", "peerd_connected_peers"}} {
		links, err := metric(kind.series).over(ctx, n.peers)
		if err != nil {
			return err
		}
		t.add(kind.name+", mean", "", links.mean)
		t.add(kind.name+", highest", "", links.highest)
	}
	return nil
}

// addDelivery has a reader on every peer follow one publisher.
func (n *network) addDelivery(ctx context.Context, t *table) error {
	const topic = "live"
	if _, err := n.peers[0].Client.Configure(ctx, topic, api.TopicSettings{Replicas: api.Set(replicas)}); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var readers []*api.Reader
	for _, p := range n.peers {
		reader, err := p.Client.Read(ctx, topic, api.ReadOptions{Follow: true})
		if err != nil {
			return err
		}
		defer reader.Close()
		readers = append(readers, reader)
	}
	if err := pause(ctx, meshTime); err != nil {
		return err
	}
	var latencies []time.Duration
	var gossiped float64
	duplicates, err := gossip("duplicate").increase(ctx, n.peers, func() (err error) {
		gossiped, err = gossip("received").increase(ctx, n.peers, func() (err error) {
			latencies, err = deliver(ctx, n.peers[0], topic, readers)
			return err
		})
		return err
	})
	if err != nil {
		return err
	}
	t.addTime("delivery to a reader on each peer, p50", percentile(latencies, 50))
	t.addTime("delivery to a reader on each peer, p99", percentile(latencies, 99))
	t.add("first arrivals by gossip per delivery", "", gossiped/float64(len(latencies)))
	t.add("duplicates by gossip per delivery", "", duplicates/float64(len(latencies)))
	return nil
}

// gossip reads a count of gossip messages.
func gossip(direction string) probe {
	return metric(fmt.Sprintf("peerd_gossip_messages_total{direction=%q}", direction))
}

// deliver publishes at a steady pace, and returns each message's time from its publish to each reader.
func deliver(ctx context.Context, via *launch.Peer, topic string, readers []*api.Reader) ([]time.Duration, error) {
	sent, arrived := make([]time.Time, liveMessages), make([][]time.Time, len(readers))
	group, ctx := errgroup.WithContext(ctx)
	for r, reader := range readers {
		group.Go(func() error {
			defer context.AfterFunc(ctx, func() { reader.Close() })()
			for message, err := range reader.Messages() {
				if err != nil {
					return err
				}
				if number, err := numberOf(message.Payload, liveMessages); err != nil || number != len(arrived[r]) {
					return errors.Join(err, fmt.Errorf("reader %d did not get message %d when it was due", r, len(arrived[r])))
				}
				if arrived[r] = append(arrived[r], time.Now()); len(arrived[r]) == liveMessages {
					return nil
				}
			}
			return errors.New("a following read ended")
		})
	}
	group.Go(func() error {
		for i := range sent {
			sent[i] = time.Now()
			took, err := publish(ctx, via, topic, i, 1)
			if err != nil {
				return err
			}
			if err := pause(ctx, liveInterval-took); err != nil {
				return err
			}
		}
		return nil
	})
	if err := group.Wait(); err != nil {
		return nil, err
	}
	var latencies []time.Duration
	for _, times := range arrived {
		for i, at := range times {
			latencies = append(latencies, at.Sub(sent[i]))
		}
	}
	return latencies, nil
}

// addRestoration destroys a fifth of the peers at once, and times until the others have every copy again.
func (n *network) addRestoration(ctx context.Context, t *table) error {
	topics, err := n.peers[0].Client.Topics(ctx, "")
	if err != nil {
		return err
	}
	var ids []string
	for _, p := range n.peers {
		ids = append(ids, p.ID)
	}
	doomed, lost := chooseVictims(ids, topics, len(ids)/5)
	if len(doomed) < len(ids)/5 || lost == 0 {
		return fmt.Errorf("found only %d peers to destroy, with %d copies", len(doomed), lost)
	}
	began := time.Now()
	n.peers = slices.DeleteFunc(n.peers, func(p *launch.Peer) bool {
		if doomed[p.ID] {
			p.Kill()
		}
		return doomed[p.ID]
	})
	if err := n.awaitCopies(ctx, len(topics)); err != nil {
		return err
	}
	took := time.Since(began)
	for _, topic := range topics {
		if err := launch.Await(ctx, "the new keepers", func(ctx context.Context) error { return n.peers[0].CheckCopies(ctx, topic.Name) }); err != nil {
			return err
		}
	}
	t.add("copies lost when a fifth die", "", float64(lost))
	t.add("time to restore them, --repair-delay included", "s", took.Seconds())
	return nil
}

// chooseVictims picks up to count peers, oldest first, and tells how many copies go with them. It passes
// over a peer with a topic's last copy, which nothing could restore, and one with none.
func chooseVictims(ids []string, topics []api.Topic, count int) (doomed map[string]bool, lost int) {
	doomed = map[string]bool{}
	for _, id := range ids {
		kept, last := 0, false
		for _, topic := range topics {
			left := slices.DeleteFunc(slices.Clone(topic.Keepers), func(k api.Keeper) bool { return doomed[k.ID] })
			if slices.ContainsFunc(left, func(k api.Keeper) bool { return k.ID == id }) {
				kept, last = kept+1, last || len(left) == 1
			}
		}
		if len(doomed) < count && kept > 0 && !last {
			doomed[id], lost = true, lost+kept
		}
	}
	return doomed, lost
}
