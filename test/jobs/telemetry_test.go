package jobs

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/peerd-net/peerd/api"
	"github.com/peerd-net/peerd/test/cluster"
)

var restartAll = flag.Bool("restart-all", false, "restart every telemetry publisher 50 times, not only the first (slow: add -timeout 0)")

// loader runs examples/loader, and moves it to the other server at each kill.
type loader struct {
	t       *testing.T
	binary  string
	file    string
	servers []*cluster.Peer
	runs    int
	process *exec.Cmd
}

func newLoader(t *testing.T, servers []*cluster.Peer) *loader {
	dir := t.TempDir()
	l := &loader{t: t, binary: filepath.Join(dir, "loader.exe"), file: filepath.Join(dir, "rows"), servers: servers}
	if out, err := exec.Command("go", "build", "-o", l.binary, "../../examples/loader").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	t.Cleanup(l.kill)
	l.restart()
	return l
}

func (l *loader) kill() {
	if l.process != nil {
		_ = l.process.Process.Kill()
		_ = l.process.Wait() // It reports the kill.
	}
}

func (l *loader) restart() {
	l.kill()
	l.runs++
	l.process = exec.Command(l.binary, l.servers[l.runs%len(l.servers)].API, "tele.**", l.file)
	if err := l.process.Start(); err != nil {
		l.t.Fatal(err)
	}
}

// await returns the cursor once the committed rows are exactly want, each topic's in order.
func (l *loader) await(want []string) (cursor string) {
	byTopic := func(a, b string) int { return strings.Compare(strings.Fields(a)[1], strings.Fields(b)[1]) }
	want = slices.SortedStableFunc(slices.Values(want), byTopic)
	cluster.Await(l.t, "every row is loaded once", func(context.Context) error {
		content, err := os.ReadFile(l.file)
		if err != nil {
			return err
		}
		var rows, uncommitted []string
		for line := range strings.Lines(string(content)) {
			if rest, found := strings.CutPrefix(line, "cursor "); found {
				rows, uncommitted, cursor = append(rows, uncommitted...), nil, strings.TrimSpace(rest)
			} else {
				uncommitted = append(uncommitted, line)
			}
		}
		slices.SortStableFunc(rows, byTopic)
		return cluster.Diff(rows, want)
	})
	return cursor
}

func TestTelemetry(t *testing.T) {
	c, rng := cluster.New(t), rand.New(rand.NewPCG(1, 1))
	servers := c.Start(2, "--tag=server")
	servers[0].Output(nil, "topic", "set", "tele.**", "--keep-on", "server", "--replicas", "2")
	devices := c.Start(20, "--no-keep")
	load := newLoader(t, servers)
	var want []string
	report := func(device *cluster.Peer, lines int) api.Receipt {
		topic, readings := "tele."+device.Name, cluster.Lines(fmt.Sprint("reading", len(want)), lines)
		for _, reading := range readings {
			want = append(want, fmt.Sprintf("row %s %q\n", topic, reading))
		}
		if rng.IntN(8) == 0 {
			load.restart()
		}
		return device.Publish(topic, readings...)
	}
	for _, device := range devices {
		if receipt := report(device, 200); receipt.KeeperCopies != 2 {
			t.Fatalf("%s online: %+v", device, receipt)
		}
	}

	// A key of its own cuts a device off from everyone, as a dead uplink would.
	for _, device := range devices {
		device.Kill()
		device.Key = cluster.NewKey()
		device.Start()
		if receipt := report(device, 200); receipt.Copies != 1 {
			t.Fatalf("%s offline: %+v", device, receipt)
		}
	}
	for _, device := range devices {
		device.Kill()
		device.Key = c.Key
		device.Start()
		report(device, 10)
	}
	early := load.await(want)

	restarted := devices[:1]
	if *restartAll {
		restarted = devices
	}
	for range 50 {
		for _, device := range restarted {
			device.Kill()
			device.Start()
			report(device, 1)
		}
	}
	// One extra entry would make the cursor 5% longer.
	late := load.await(want)
	if len(late) > len(early) {
		t.Errorf("the cursor grew from %d to %d characters", len(early), len(late))
	}
	t.Logf("%d rows, %d runs of the loader; the cursor went from %d to %d characters", len(want), load.runs, len(early), len(late))
	for _, device := range devices {
		awaitEmpty(t, device)
		if keepers := c.AwaitCopies(servers[0], "tele."+device.Name, 2); len(cluster.Without(keepers, servers...)) > 0 {
			t.Errorf("the topic of %s is kept by %v", device, keepers)
		}
	}
}
