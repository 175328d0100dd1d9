package main

import (
	"context"
	"fmt"
	"time"
)

const (
	usualTopics   = 1000
	topicCreators = 16
	timedTopics   = 100
)

// measureTopics has three peers keep every one of many topics, each with a message or two.
func measureTopics(ctx context.Context, opts options, t *table) error {
	return withNetwork(ctx, opts, replicas, func(n *network) error {
		topics, messages := 0, 0
		name := func(i int) string { return fmt.Sprintf("sensor.%d", i) }
		for _, size := range opts.sizes(usualTopics) {
			t.begin("%d topics", size)
			timed := min(timedTopics, (size-topics)/2)
			untimed, began := size-topics-timed, time.Now()
			err := inParallel(ctx, untimed, topicCreators, func(ctx context.Context, i int) error {
				_, err := publish(ctx, n.peers[i%replicas], name(topics+i), messages+i, 1)
				return err
			})
			if err != nil {
				return err
			}
			topics, messages = topics+untimed, messages+untimed
			t.add(fmt.Sprintf("creation, %d at a time", topicCreators), "topics/s", float64(untimed)/time.Since(began).Seconds())
			if err := n.awaitCopies(ctx, topics); err != nil {
				return err
			}

			// The last topics are made one by one. The ordinary publishes go first, so
			// that they are not slowed by what follows a creation.
			var ordinary, first []time.Duration
			for i := range 2 * timed {
				topic, times := name(0), &ordinary
				if i >= timed {
					topic, times = name(topics), &first
					topics++
				}
				took, err := publish(ctx, n.peers[0], topic, messages, 1)
				if err != nil {
					return err
				}
				*times = append(*times, took)
				messages++
			}
			t.addTime("ordinary publish, median", percentile(ordinary, 50))
			t.addTime("first publish to a topic, median", percentile(first, 50))
			t.add("first over ordinary", "×", float64(percentile(first, 50))/float64(percentile(ordinary, 50)))

			if err := n.awaitCopies(ctx, topics); err != nil {
				return err
			}
			if err := n.addIdleCosts(ctx, t); err != nil {
				return err
			}
		}
		return readBack(ctx, n.peers[1], "sensor.*", messages)
	})
}
