//go:build system && linux

package faults

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/peerd-net/peerd/api"
	"github.com/peerd-net/peerd/test/cluster"
)

func bulkyLines(prefix string, n, bytes int) []string {
	lines := cluster.Lines(prefix, n)
	for i := range lines {
		lines[i] += strings.Repeat(".", bytes)
	}
	return lines
}

// publishInBatches publishes lines in requests of 20, each of which must get 201.
func (m *machine) publishInBatches(topic string, lines []string) {
	m.lab.t.Helper()
	for request := range slices.Chunk(lines, 20) {
		m.PublishReplicated(topic, request...)
	}
}

func TestFullDiskRefusesPublishesAndRecovers(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	m, disk := l.add(), mountTmpfs(t, 96<<20)
	m.Data = filepath.Join(disk, "data")
	l.boot()

	var stored []string
	publish := func(topic string) error {
		lines := bulkyLines(fmt.Sprint(len(stored)), 16, 16<<10)
		_, err := m.TryPublish(t.Context(), topic, "split=lines", []byte(strings.Join(lines, "\n")))
		if err == nil {
			stored = append(stored, lines...)
		}
		return err
	}
	fillUp := func(topic string) {
		t.Helper()
		for range 400 { // More than the disk holds.
			if err := publish(topic); errors.Is(err, api.CodeStorageFull) {
				return
			} else {
				must(t, err)
			}
		}
		t.Fatal("no publish was refused")
	}
	awaitRoom := func(topic string) {
		t.Helper()
		cluster.Await(t, "publishes to be accepted again", func(context.Context) error { return publish(topic) })
	}
	requireReadable := func(topic string) {
		t.Helper()
		must(t, cluster.Diff(m.Read(topic, "").Payloads(), stored))
	}

	// Another program takes the space, first from a running peer.
	must(t, publish("log"))
	free := fill(t, disk)
	fillUp("log")
	requireReadable("log")
	m.Restart()
	fillUp("log")
	requireReadable("log")
	free()
	awaitRoom("log")
	requireReadable("log")

	// The peer's own messages take it, and a purge gives it back.
	fillUp("log")
	requireReadable("log")
	m.Output(nil, "topic", "purge", "log")
	stored = nil
	awaitRoom("log")
	m.Restart()
	requireReadable("log")
}

func TestOrderSurvivesACrashOnAFullDisk(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	keeper := l.start(1)[0]
	m, disk := l.add("--no-keep"), mountTmpfs(t, 256<<20)
	m.Data = filepath.Join(disk, "data")
	l.boot()
	keeper.Configure("own", `{"replicas":1}`)
	keeper.Configure("heard", `{"replicas":1}`)

	// The disk fills under publishes that the keeper still stores.
	var publishers errgroup.Group
	var acknowledged atomic.Int64
	for range 8 {
		publishers.Go(func() error {
			for range 1000 { // More than the disk holds.
				if _, err := m.TryPublish(t.Context(), "own", "", bytes.Repeat([]byte("."), 300<<10)); err != nil {
					return err
				}
				acknowledged.Add(1)
			}
			return nil
		})
	}
	cluster.Await(t, "publishing to be under way", func(context.Context) error {
		if acknowledged.Load() < 16 {
			return errors.New("it is not")
		}
		return nil
	})
	free := fill(t, disk)
	if err := publishers.Wait(); !errors.Is(err, api.CodeStorageFull) {
		t.Fatalf("publishing ended with %v, want a full disk", err)
	}
	m.Restart() // Gives up the blocks that the database had in hand.
	freeAgain := fill(t, disk)
	questions := cluster.Lines("question", 5)
	for _, question := range questions {
		keeper.PublishReplicated("heard", question)
	}
	must(t, cluster.Diff(m.Read("heard", "").Payloads(), questions))

	// It returns with nobody to remind it.
	m.Kill()
	all(free, freeAgain)()
	heal := l.cutOff(m)
	m.Start()
	m.Publish("own", "last")
	m.Publish("heard", "answer")
	heal()
	want := append(questions, "answer")
	keeper.AwaitMessages("heard", want)
	must(t, cluster.Diff(keeper.Read("heard", "").Payloads(), want))
	var own []string
	cluster.Await(t, "the last message to be handed over", func(context.Context) error {
		if own = keeper.Read("own", "").Payloads(); !slices.Contains(own, "last") {
			return errors.New("it is not")
		}
		return nil
	})
	if before := slices.Index(own, "last"); int64(before) < acknowledged.Load() {
		t.Errorf("the last message follows only %d of the %d acknowledged before it", before, acknowledged.Load())
	}
}

func TestDamageIsFoundAndHealed(t *testing.T) {
	t.Parallel()
	for name, harm := range map[string]func(*testing.T, dataFile, *rand.Rand){
		"bit flips":  func(t *testing.T, f dataFile, random *rand.Rand) { f.flipBits(t, random, 10) },
		"truncation": func(t *testing.T, f dataFile, random *rand.Rand) { f.truncate(t, random) },
	} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t, "--repair-delay=1h")
			victim := l.start(3)[2]
			lines := bulkyLines("line", 1000, 500)
			l.machines[0].publishInBatches("log", lines)
			l.keepers(victim, "log", 3)
			victim.Stop()
			victim.Output(nil, "verify")

			harm(t, victim.databaseFiles()[0], rand.New(rand.NewPCG(1, 1)))
			if result := victim.Run(nil, "verify"); result.ExitCode == 0 {
				t.Errorf("verify found no damage: %+v", result)
			}

			// Nobody reads: the peer must notice and mend it by itself.
			victim.Start()
			victim.AwaitLog("(?i)damaged")
			awaitHealed(victim, l.machines[0])
			victim.Stop()
			victim.Output(nil, "verify")
			l.cutOff(victim)
			victim.Start()
			must(t, cluster.Diff(victim.Read("log", "").Payloads(), lines))
		})
	}
}

// awaitHealed waits until a peer has counted damage, has scrubbed since, and
// holds as much as a sound keeper.
func awaitHealed(victim, sound *machine) {
	t := victim.lab.t
	t.Helper()
	cluster.Await(t, victim.Name+" to heal", func(context.Context) error {
		found, scrubs := victim.Metric("peerd_corruption_total"), victim.Metric("peerd_storage_scrubs_total")
		has, wants := victim.Metric("peerd_stored_bytes"), sound.Metric("peerd_stored_bytes")
		if found == 0 || scrubs == 0 || has != wants {
			return fmt.Errorf("it found damage %v times in %v scrubs, and holds %v of %v bytes", found, scrubs, has, wants)
		}
		return nil
	})
}

func TestDamagedOnlyCopyIsKeptAndItsHolesReported(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	m := l.start(1)[0]
	lines := bulkyLines("line", 1000, 500)
	for request := range slices.Chunk(lines, 20) {
		m.Publish("log", request...)
	}
	m.Stop()
	const flips = 3
	random := rand.New(rand.NewPCG(1, 1))
	for _, file := range m.databaseFiles() {
		file.flipBits(t, random, flips)
	}
	m.Start()

	m.AwaitLog("set the damaged database aside")
	if aside := filesIn(t, filepath.Join(m.Data, "db.damaged-1")); aside[0].used < 500_000 {
		t.Errorf("the damaged database was not kept whole: %+v", aside)
	}
	reading := m.Read("log", "")
	got := reading.Payloads()
	must(t, cluster.Diff(got, slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return !slices.Contains(got, line) })))
	if lost := len(lines) - len(got); lost == 0 || lost > flips*20 || len(reading.Gaps) == 0 {
		t.Errorf("%d flipped bits cost %d messages, with the gaps %+v; want at most a batch each, and announced", flips, lost, reading.Gaps)
	}
}

func TestOneWrongClockExpiresNobodyElsesCopy(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	past, future := l.add(), l.add()
	past.useSettableClock()
	future.useSettableClock()
	past.setClock(-50 * year)
	sound := l.start(1)[0]
	sound.Configure("log", `{"max_age":"1d"}`)
	l.keepers(sound, "log", 3)

	past.PublishReplicated("log", "from the past")
	future.setClock(30 * year)
	future.PublishReplicated("log", "from the future")
	for m, want := range map[*machine]time.Duration{past: -50 * year, future: 30 * year} {
		if got := m.clockError(); (got - want).Abs() > time.Minute {
			t.Fatalf("the clock of %s is wrong by %v, want %v", m, got, want)
		}
	}
	future.Restart() // Time spent stopped can only be measured by the wall clock.

	// Once this has expired, retention has run on the sound keeper.
	sound.Configure("canary", `{"max_age":"1s"}`)
	sound.PublishReplicated("canary", "short-lived")
	sound.AwaitMessages("canary", nil)
	sound.PublishReplicated("log", "from the present")
	must(t, cluster.Diff(sound.Read("log", "").Payloads(), []string{"from the past", "from the future", "from the present"}))
}
