//go:build system

package ops

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/peerd-net/peerd/test/cluster"
)

func TestMain(m *testing.M) { cluster.Main(m) }

// need returns the first of the named programs that is installed, or skips the test.
func need(t *testing.T, names ...string) string {
	t.Helper()
	for _, name := range names {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	t.Skipf("%s is not installed", names[0])
	return ""
}

// checkout returns the absolute path of a file of the project.
func checkout(t *testing.T, path string) string {
	t.Helper()
	root, err := cluster.Root()
	check(t, err)
	path = filepath.Join(root, path)
	_, err = os.Stat(path) // Also tells go test that its cached result depends on the file.
	check(t, err)
	return path
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	check(t, err)
	return string(content)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// output runs a command that must succeed, and returns its trimmed standard output.
func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, out, &stderr)
	}
	return strings.TrimSpace(string(out))
}

func run(t *testing.T, program string, args ...string) string {
	t.Helper()
	return output(t, exec.Command(program, args...))
}

// background starts a command that is killed when the test ends, and returns the path of its output.
func background(t *testing.T, cmd *exec.Cmd) (logPath string) {
	t.Helper()
	log, err := os.Create(filepath.Join(t.TempDir(), "output"))
	check(t, err)
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	check(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill() // It may have ended already.
		_ = cmd.Wait()
		if t.Failed() {
			t.Logf("%s printed:\n%s", cmd, readFile(t, log.Name()))
		}
	})
	return log.Name()
}
