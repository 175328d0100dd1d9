//go:build system && linux

package faults

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/peerd-net/peerd/api"
	"github.com/peerd-net/peerd/test/cluster"
)

// TestBurstMeetsAStalledReader sends far more than any buffer or cache holds,
// past a reader that takes nothing until another on the same peer has it all.
func TestBurstMeetsAStalledReader(t *testing.T) {
	const requests, linesPerRequest, lineBytes = 200, 500, 1000
	l := newLab(t, "--failure-timeout=5s")
	keepers := l.start(3)
	edge := l.start(1, "--no-keep")[0]
	stalled, prompt := edge.Open("burst", "follow=true"), edge.Open("burst", "follow=true")

	var reads, publishes errgroup.Group
	var promptGot []string
	reads.Go(func() (err error) {
		promptGot, err = labelsUntil(prompt, "end")
		return err
	})
	accepted := make([][]string, requests)
	publishes.SetLimit(32)
	for i := range requests {
		publishes.Go(func() error {
			labels := cluster.Lines(fmt.Sprint(i), linesPerRequest)
			padding := " " + strings.Repeat(".", lineBytes) + "\n"
			_, err := keepers[i%2].TryPublish(t.Context(), "burst", "split=lines&timeout=40s", []byte(strings.Join(labels, padding)+padding))
			if err == nil {
				accepted[i] = labels
			} else if !errors.Is(err, api.CodeOverloaded) {
				return err
			}
			return nil
		})
	}
	must(t, publishes.Wait())
	// Published by a keeper that has all the rest, it comes last.
	l.keepers(keepers[0], "burst", 3)
	keepers[0].PublishReplicated("burst", "end")
	must(t, reads.Wait())
	want := slices.Sorted(slices.Values(slices.Concat(accepted...)))
	if len(want) < requests*linesPerRequest/2 {
		t.Fatalf("only %d messages were accepted", len(want))
	}
	t.Logf("%d messages accepted; with the reader stalled, its peer has %s", len(want), edge.anonymousMemory())
	must(t, cluster.Diff(promptGot, want))

	stalledGot, err := labelsUntil(stalled, "end")
	must(t, err)
	must(t, cluster.Diff(stalledGot, want))
}

// labelsUntil returns the first words of the messages before the last, sorted.
func labelsUntil(stream *cluster.Stream, last string) ([]string, error) {
	var labels []string
	for {
		switch event, err := stream.TryNext(); {
		case err != nil || event.Event == "gap":
			return nil, errors.Join(err, fmt.Errorf("after %d messages came %+v", len(labels), event))
		case event.Text == last:
			slices.Sort(labels)
			return labels, nil
		case event.Event == "message":
			label, _, _ := strings.Cut(event.Text, " ")
			labels = append(labels, strings.Clone(label))
		}
	}
}

func (m *machine) anonymousMemory() string {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", m.PID()))
	must(m.lab.t, err)
	return string(regexp.MustCompile(`RssAnon.*`).Find(status))
}
