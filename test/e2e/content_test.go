package e2e

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/peerd-net/peerd/api"
	"github.com/peerd-net/peerd/test/cluster"
)

var linesFile = flag.String("lines", "", "a `file` of non-empty lines with LF endings to publish in place of generated ones")

// TestContentSurvivesByteForByte publishes with the commands on one peer, and
// reads with them on a peer that does not keep the topic.
func TestContentSurvivesByteForByte(t *testing.T) {
	t.Parallel()
	c := cluster.New(t)
	peers := c.Start(5)
	publisher := peers[0]
	nonKeeper := func(topic string) *cluster.Peer {
		return cluster.Without(peers[1:], c.AwaitCopies(publisher, topic, 3)...)[0]
	}

	lines := inputLines(t)
	publisher.Output(strings.NewReader(lines), "pub", "lines", "--lines")
	got := nonKeeper("lines").Output(nil, "sub", "lines", "--no-follow")
	if err := cluster.Diff(strings.SplitAfter(got, "\n"), strings.SplitAfter(lines, "\n")); err != nil {
		t.Errorf("lines: %v", err)
	}

	largest := make([]byte, api.MaxMessageBytes)
	_, _ = rand.NewChaCha8([32]byte{}).Read(largest)
	files := append(goDistributionFiles(t, 500), string(largest))
	for i, file := range files {
		// A process for each file would take most of the suite's time.
		if i%25 == 0 {
			publisher.Output(strings.NewReader(file), "pub", "files")
		} else if _, err := publisher.TryPublish(t.Context(), "files", "", []byte(file)); err != nil {
			t.Fatal(err)
		}
	}
	var payloads []string
	for line := range strings.Lines(nonKeeper("files").Output(nil, "sub", "files", "--no-follow", "--json")) {
		var event cluster.Event
		if err := json.Unmarshal([]byte(line), &event); err != nil {
			t.Fatalf("sub --json printed %.100q: %v", line, err)
		}
		if event.Event == "message" {
			payloads = append(payloads, event.Payload())
		}
	}
	if err := cluster.Diff(payloads, files); err != nil {
		t.Errorf("files: %v", err)
	}
}

func inputLines(t *testing.T) string {
	if *linesFile != "" {
		content, err := os.ReadFile(*linesFile)
		if err != nil {
			t.Fatal(err)
		}
		return string(content)
	}
	oddities := []string{"", " ", "\ttab", `"quoted"`, `back\slash`, "<b>&amp;", "温度 é \u2028", "\x00\x1b[0m", "\xff\xfe"}
	random := rand.New(rand.NewPCG(1, 1))
	var lines bytes.Buffer
	for i := range 80_000 {
		fmt.Fprintf(&lines, "%d,%d,%s\n", i, random.Uint32(), oddities[random.IntN(len(oddities))])
	}
	return lines.String()
}

// goDistributionFiles returns n real files, up to a fifth of them binary.
func goDistributionFiles(t *testing.T, n int) []string {
	root, err := exec.Command("go", "env", "GOROOT").Output()
	if err != nil {
		t.Fatal(err)
	}
	var text, binary []string
	sources := os.DirFS(filepath.Join(strings.TrimSpace(string(root)), "src"))
	err = fs.WalkDir(sources, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		content, err := fs.ReadFile(sources, path)
		switch {
		case err != nil || len(content) == 0 || len(content) > api.MaxMessageBytes:
		case utf8.Valid(content) && len(text) < n:
			text = append(text, string(content))
		case !utf8.Valid(content):
			binary = append(binary, string(content))
		}
		if len(binary) == n/5 && len(text) == n {
			return fs.SkipAll
		}
		if len(binary) > n/5 {
			binary = binary[:n/5]
		}
		return err
	})
	if err != nil || len(text) < n || len(binary) == 0 {
		t.Fatalf("found %d text and %d binary files in the Go distribution: %v", len(text), len(binary), err)
	}
	return append(binary, text...)[:n]
}
