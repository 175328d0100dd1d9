package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"slices"
	"time"
)

const (
	peerd     = "peerd"
	jetStream = "jetstream"          // With sync_interval: always.
	unsynced  = "jetstream-unsynced" // Its default: a sync every two minutes.

	nodes = 3
	topic = "bench"
	// runSlack bounds what a run spends on starting, loading and reading back.
	runSlack = 5 * time.Minute
)

var systems = []string{peerd, jetStream, unsynced}

// A cluster is three running nodes that all keep one topic.
type cluster interface {
	// connect opens a connection of its own to the node best placed to publish.
	connect() (publishFunc, error)
	// read follows the topic from its start until each returns false. Readers
	// with different numbers are spread over the nodes.
	read(ctx context.Context, reader int, each func(payload []byte) bool) error
	close() error
}

// A publishFunc returns once all the payloads are acknowledged. With a key, a
// repeat of the call would not store them again.
type publishFunc func(ctx context.Context, payloads [][]byte, key string) error

type bench struct {
	options
	dir string // Holds the binaries.
}

func (b *bench) build(ctx context.Context) error {
	var builds [][]string
	if slices.Contains(b.Systems, peerd) {
		// In its own module, so that it gets the versions that it ships with.
		builds = append(builds, []string{"build", "-C", "..", "-o", b.dir, "./cmd/peerd"})
	}
	if slices.Contains(b.Systems, jetStream) || slices.Contains(b.Systems, unsynced) {
		builds = append(builds, []string{"build", "-o", b.dir, "github.com/nats-io/nats-server/v2"})
	}
	for _, args := range builds {
		log.Println("building", args[len(args)-1])
		cmd := exec.CommandContext(ctx, "go", args...)
		cmd.Stderr = os.Stderr
		if err := cmd.Run(); err != nil {
			return fmt.Errorf("build the servers (the working directory must be bench/): %w", err)
		}
	}
	return nil
}

// A trial is one run of one system.
type trial struct {
	options
	workload workload
	system   string
	mode     string // JetStream's client mode.
	label    string
}

func (b *bench) measureRow(ctx context.Context, w workload) (row, error) {
	r := row{workload: w.name, modes: map[string]string{}, samples: map[string][]sample{}}
	for _, system := range b.Systems {
		if system == peerd {
			continue
		}
		mode, err := b.fastestMode(ctx, w, system)
		if err != nil {
			return r, err
		}
		r.modes[system] = mode
	}
	for run := range b.Runs {
		for turn := range b.Systems {
			system := b.Systems[(run+turn)%len(b.Systems)] // A different one goes first each time.
			s, err := b.measure(ctx, trial{b.options, w, system, r.modes[system], fmt.Sprintf("run%d", run+1)})
			if err != nil {
				return r, err
			}
			r.samples[system] = append(r.samples[system], s)
		}
	}
	return r, nil
}

// fastestMode tries each mode once. Those runs are not among the results, where
// a lucky one would count.
func (b *bench) fastestMode(ctx context.Context, w workload, system string) (string, error) {
	modes := slices.DeleteFunc(slices.Clone(w.modes), func(mode string) bool { return !slices.Contains(b.Modes, mode) })
	if len(modes) == 0 {
		modes = w.modes
	}
	if len(modes) == 1 {
		return modes[0], nil
	}
	fastest, best := "", 0.0
	for _, mode := range modes {
		t := trial{b.options, w, system, mode, "tryout"}
		t.Duration /= 2
		s, err := b.measure(ctx, t)
		if err != nil {
			return "", err
		}
		if s.rate > best {
			fastest, best = mode, s.rate
		}
	}
	return fastest, nil
}

func (b *bench) measure(ctx context.Context, t trial) (sample, error) {
	ctx, cancel := context.WithTimeout(ctx, t.Duration+runSlack)
	defer cancel()
	start := startJetStream
	if t.system == peerd {
		start = startPeerd
	}
	c, err := start(ctx, b.dir, t)
	if err != nil {
		return sample{}, fmt.Errorf("start %s: %w", t.system, err)
	}
	s, err := t.workload.run(ctx, c, t)
	if err := errors.Join(err, c.close()); err != nil {
		return sample{}, fmt.Errorf("%s %s: %w", t.system, t.mode, err)
	}
	log.Printf("%-16s %-7s %-19s %-7s %10.0f messages/s", t.workload.name, t.label, t.system, t.mode, s.rate)
	return s, nil
}
