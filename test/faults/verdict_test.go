//go:build system && linux

package faults

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/peerd-net/peerd/api"
	"github.com/peerd-net/peerd/test/cluster"
	"github.com/peerd-net/peerd/test/faults/history"
)

// recoveryLimit is how long a healed network has to converge, unaided and with
// no further write.
const recoveryLimit = 45 * time.Second

func (w *workload) stopPublishing() {
	w.publishers.stop()
	w.history.Destroyed = w.lab.destroyed
}

func (w *workload) stopFollowing() {
	w.following.stop()
	w.history.Followers = w.followed()
}

func (w *workload) followed() (readers []history.Reader) {
	for _, f := range w.followers {
		readers = append(readers, f.snapshot())
	}
	return readers
}

// conclude completes the history of a lab whose faults have all been healed, and
// requires it to be correct. The lab is of no use afterwards.
func (w *workload) conclude(floor history.Progress) {
	t := w.lab.t
	t.Helper()
	w.stopPublishing()
	for _, m := range w.lab.machines {
		m.AwaitReady()
	}
	w.awaitConvergence()
	w.stopFollowing()
	for _, f := range w.followers {
		if f.rejection != nil {
			t.Errorf("%s could not resume: %v", f.record.Name, f.rejection)
		}
	}
	w.readAlone()
	if found := history.Check(&w.history, floor); len(found) > 0 {
		t.Errorf("the history breaks the promises:\n%s", found)
	}
}

// awaitConvergence fills in the final reads, repeating them while messages are
// still on their way. An attempt that began in time is allowed to finish, so
// that a busy machine's slow checking is not held against the peers.
func (w *workload) awaitConvergence() {
	t := w.lab.t
	t.Helper()
	cluster.AwaitWithin(t, recoveryLimit, "the peers to converge", func(context.Context) error {
		if err := w.settled(); err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(context.Background(), 2*cluster.Patience)
		defer cancel()
		var err error
		w.history.Final, err = w.readEverywhere(ctx)
		return errors.Join(err, w.settled(), missingArrivals(w.history))
	})
	cluster.AwaitWithin(t, recoveryLimit, "the followers to catch up", func(ctx context.Context) error {
		followed := w.history
		followed.Final, followed.Followers = nil, w.followed()
		err := missingArrivals(followed)
		if err != nil {
			sleep(ctx, time.Second) // The check is costly.
		}
		return err
	})
}

func missingArrivals(h history.History) error {
	if found := history.CheckArrivals(&h); len(found) > 0 {
		return errors.New(found.String())
	}
	return nil
}

// settled returns nil when all peers name the same keepers, as many as wanted
// and all in sync, and no peer has anything left to hand over.
func (w *workload) settled() error {
	ctx, cancel := context.WithTimeout(context.Background(), cluster.Patience)
	defer cancel()
	for _, m := range w.lab.machines {
		if err := m.Crashed(); err != nil {
			w.lab.t.Fatal(err)
		}
		var status api.Status
		if err := m.TryGet(ctx, "/v1/status", &status); err != nil {
			return err
		}
		if status.UnreplicatedBytes > 0 {
			return fmt.Errorf("%s has %d unreplicated bytes", m, status.UnreplicatedBytes)
		}
	}
	for _, topic := range w.topics() {
		// A change of the setting may or may not have survived the faults.
		var info api.Topic
		if err := w.lab.machines[0].TryGet(ctx, "/v1/topics/"+topic, &info); err != nil {
			return err
		}
		w.history.Replicas[topic] = info.Replicas
		if _, err := w.lab.TryAgreedCopies(ctx, topic, info.Replicas); err != nil {
			return err
		}
	}
	return nil
}

// readEverywhere reads every topic whole on every machine. It returns what was
// read even if some reads failed.
func (w *workload) readEverywhere(ctx context.Context) ([]history.Reader, error) {
	topics := w.topics()
	readers := make([]history.Reader, len(w.lab.machines))
	failures := make([]error, len(readers)*len(topics))
	var reads sync.WaitGroup
	for i, m := range w.lab.machines {
		readers[i] = history.Reader{Name: "a read on " + m.Name, Topics: topics, Connections: make([]history.Connection, len(topics))}
		for j, topic := range topics {
			reads.Go(func() {
				var err error
				if readers[i].Connections[j], _, err = w.read(ctx, m, topic, ""); err != nil {
					failures[i*len(topics)+j] = fmt.Errorf("read %s on %s: %w", topic, m, err)
				}
			})
		}
	}
	reads.Wait()
	return readers, errors.Join(failures...)
}

// readAlone restarts every peer with no network, and reads what each serves.
// That counts copies on disks, whatever the peers claim or have cached.
func (w *workload) readAlone() {
	l, h := w.lab, &w.history
	l.t.Helper()
	for _, m := range l.machines {
		must(l.t, m.Crashed())
		m.Kill()
	}
	for _, m := range l.machines {
		must(l.t, m.host.ip("link set eth0 down\n"))
		m.revive()
	}
	for _, m := range l.machines {
		m.AwaitReady()
	}
	ctx, cancel := context.WithTimeout(context.Background(), cluster.Patience)
	defer cancel()
	// Reads fail or are incomplete here, and only what they deliver counts.
	h.Alone, _ = w.readEverywhere(ctx)
	for i := range h.Alone {
		h.Alone[i].Name += ", alone"
	}
}
