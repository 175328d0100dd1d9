package e2e

import (
	"context"
	"errors"
	"net"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/peerd-net/peerd/api"
	"github.com/peerd-net/peerd/test/cluster"
)

func TestLonePeerNeedsNoArguments(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("curl"); err != nil {
		t.Skip("curl is not installed")
	}
	for _, address := range []string{"127.0.0.1:7420", "127.0.0.1:7421"} {
		probe, err := net.Listen("tcp", address)
		if err != nil {
			t.Skipf("a default port is taken: %v", err)
		}
		probe.Close()
	}
	home := t.TempDir()
	p := cluster.New(t).Add()
	p.API = "127.0.0.1:7421"
	p.Env = []string{"HOME=" + home, "XDG_DATA_HOME=" + home}
	p.Args = []string{"run"}
	p.Start()

	const url = "localhost:7421/v1/topics/chat/messages"
	if answer := curl(t, "--data-binary", "hello", "--write-out", " %{http_code}", url); !strings.HasSuffix(answer, " 202") {
		t.Fatalf("the publish was answered %q, want status 202", answer)
	}
	for _, when := range []string{"before", "after"} {
		if got := curl(t, url+"?format=raw"); got != "hello\n" {
			t.Fatalf("%s kill -9 the topic holds %q, want hello", when, got)
		}
		p.Restart()
	}
}

func curl(t *testing.T, args ...string) string {
	t.Helper()
	out, err := exec.Command("curl", append([]string{"--silent", "--show-error", "--noproxy", "*", "--max-time", "30"}, args...)...).CombinedOutput()
	if err != nil {
		t.Fatalf("curl %v: %v: %s", args, err, out)
	}
	return string(out)
}

func TestSignalAnnouncesALeave(t *testing.T) {
	t.Parallel()
	peers := cluster.New(t).Start(3)
	watcher := peers[0]
	watcher.PublishReplicated("chat", "hello")
	for i, signal := range []os.Signal{syscall.SIGTERM, os.Interrupt} {
		leaver := peers[i+1]
		leaver.Open("chat", "follow=true").Take(1) // An open read must not hold the exit up.
		began := time.Now()
		leaver.StopWith(signal)
		if took := time.Since(began); took > 5*time.Second {
			t.Errorf("the exit on %v took %v, and 5s are promised", signal, took)
		}
		watcher.AwaitView(leaver, "leave once and never fail", func(seen api.Peer) bool {
			return !seen.Online && seen.Leaves == 1 && seen.Failures == 0
		})
		leaver.Start()
		leaver.AwaitMessages("chat", []string{"hello"})
	}
}

func TestClonedIdentityIsReported(t *testing.T) {
	t.Parallel()
	c := cluster.New(t)
	peers := c.Start(3)
	original := peers[2]
	original.PublishReplicated("chat", "before")
	original.Stop()
	clone := c.Add()
	if err := os.CopyFS(clone.Data, os.DirFS(original.Data)); err != nil {
		t.Fatal(err)
	}
	original.Start()
	clone.Start()

	report := regexp.MustCompile(`(?i)error.*identity.*(delete|remove|wipe|empty)`)
	cluster.Await(t, "a twin to report the other, with the remedy", func(context.Context) error {
		if !report.MatchString(original.Log() + clone.Log()) {
			return errors.New("neither has")
		}
		return nil
	})

	clone.Wipe()
	clone.Start()
	original.PublishReplicated("chat", "after")
	clone.AwaitMessages("chat", []string{"before", "after"})
}
