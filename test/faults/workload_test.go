//go:build system && linux

package faults

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/peerd-net/peerd/api"
	"github.com/peerd-net/peerd/test/cluster"
	"github.com/peerd-net/peerd/test/faults/history"
)

const (
	// Publishers together offer about 1,500 messages a second, in few enough
	// requests that several labs can share two cores.
	requestsPerSecond = 50
	maxRequestLines   = 60
	publishTimeout    = 700 * time.Millisecond
	// A client gives a peer up as frozen after this long.
	clientTimeout = 4 * time.Second
)

// workload is the clients of a lab, and the record of what they saw.
type workload struct {
	lab   *lab
	seed  uint64
	began time.Time

	faults       atomic.Int32 // How many are in force.
	acknowledged atomic.Int64
	requests     atomic.Int64

	mu      sync.Mutex // Guards the history while publishers run.
	history history.History

	publishers, following crew
	followers             []*follower
}

// crew is goroutines that are stopped together.
type crew struct {
	ctx    context.Context
	cancel context.CancelFunc
	sync.WaitGroup
}

func (c *crew) stop() {
	c.cancel()
	c.Wait()
}

// newWorkload creates topics, which must match load.*, with three replicas.
func newWorkload(l *lab, seed uint64, topics ...string) *workload {
	l.t.Helper()
	w := &workload{lab: l, seed: seed, began: time.Now(), history: history.History{Replicas: make(map[string]int)}}
	for _, c := range []*crew{&w.publishers, &w.following} {
		c.ctx, c.cancel = context.WithCancel(context.Background())
		l.t.Cleanup(c.stop)
	}
	for i, topic := range topics {
		w.history.Replicas[topic] = 3
		l.machines[i%len(l.machines)].Configure(topic, `{"replicas":3}`)
	}
	return w
}

func (w *workload) now() time.Duration { return time.Since(w.began) }

func (w *workload) topics() []string { return slices.Sorted(maps.Keys(w.history.Replicas)) }

// start runs a publisher on every machine, a follower of each topic, and one of
// all topics.
func (w *workload) start() {
	machines, topics := slices.Clone(w.lab.machines), w.topics()
	pause := time.Duration(len(machines)) * time.Second / requestsPerSecond
	for i, m := range machines {
		random := rand.New(rand.NewPCG(w.seed, uint64(i)))
		w.publishers.Go(func() {
			for sleep(w.publishers.ctx, time.Duration(random.Int64N(int64(2*pause)))) {
				w.publish(m, pick(random, topics), 1+random.IntN(maxRequestLines), publishTimeout)
			}
		})
	}
	w.follow(machines, "load.*", topics)
	for _, topic := range topics {
		w.follow(machines, topic, []string{topic})
	}
}

// publish sends one request of new values, and records it.
func (w *workload) publish(m *machine, topic string, lines int, timeout time.Duration) history.Outcome {
	request := w.requests.Add(1)
	filler := rand.New(rand.NewPCG(w.seed, uint64(request)))
	p := history.Publish{Place: *m.place.Load(), Topic: topic, Values: make([]string, lines)}
	for i := range p.Values {
		p.Values[i] = fmt.Sprintf("%d.%d %016x%016x", request, i, filler.Uint64(), filler.Uint64())
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout+clientTimeout)
	defer cancel()
	p.Began = w.now()
	receipt, err := m.TryPublish(ctx, topic, "split=lines&timeout="+timeout.String(), []byte(strings.Join(p.Values, "\n")+"\n"))
	p.Ended, p.ID, p.Outcome, p.UnderFault = w.now(), receipt.ID, outcomeOf(receipt, err), w.faults.Load() > 0
	if p.Place != *m.place.Load() {
		p.Place = history.Place{}
	}
	if p.Outcome == history.Acknowledged {
		w.acknowledged.Add(int64(lines))
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.history.Publishes = append(w.history.Publishes, p)
	return p.Outcome
}

func outcomeOf(receipt api.Receipt, err error) history.Outcome {
	var problem *api.Problem
	switch {
	case err == nil && receipt.Replicated:
		return history.Acknowledged
	case err == nil:
		return history.Accepted
	case errors.As(err, &problem) && (problem.Status < http.StatusInternalServerError || problem.Status == http.StatusInsufficientStorage):
		return history.Refused
	default:
		return history.Unknown
	}
}

// awaitAcknowledged waits until n more messages have been acknowledged.
func (w *workload) awaitAcknowledged(n int64) {
	w.lab.t.Helper()
	target := w.acknowledged.Load() + n
	cluster.Await(w.lab.t, fmt.Sprintf("%d more acknowledgements", n), func(context.Context) error {
		if missing := target - w.acknowledged.Load(); missing > 0 {
			return fmt.Errorf("%d are missing", missing)
		}
		return nil
	})
}

// sleep paces a client or a schedule, and reports whether it may go on.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

func pick[T any](random *rand.Rand, choices []T) T { return choices[random.IntN(len(choices))] }
