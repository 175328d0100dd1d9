// Package launch runs peers and other servers as child processes on loopback,
// for the demo and the benchmark.
package launch

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"
)

const (
	pollInterval = 25 * time.Millisecond
	startTimeout = 30 * time.Second
	logTailLines = 10
)

// Process is a child whose output goes to a file.
type Process struct {
	cmd     *exec.Cmd
	logPath string
	exited  chan struct{}
}

// Start runs a program with its output replacing the file at logPath. The child
// inherits no PEERD_ variable, so the user's own settings, such as the data
// directory or the network to join, never reach it.
func Start(logPath, program string, args ...string) (*Process, error) {
	log, err := os.Create(logPath)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd := exec.Command(program, args...)
	cmd.Stdout, cmd.Stderr = log, log
	cmd.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, "PEERD_") })
	cmd.SysProcAttr = dieWithParent()
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &Process{cmd: cmd, logPath: logPath, exited: make(chan struct{})}
	go func() {
		defer close(p.exited)
		_ = cmd.Wait() // The outcome stays in cmd.ProcessState.
	}()
	return p, nil
}

// Kill ends the process without warning, if it still runs, and waits for it.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // Fails only if it has ended already.
	<-p.exited
}

// AwaitLog waits until the process has written a line that match accepts.
func (p *Process) AwaitLog(ctx context.Context, match func(line string) bool) error {
	timeout := time.After(startTimeout)
	for !slices.ContainsFunc(p.logLines(), match) {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-p.exited:
			return p.failure(fmt.Sprintf("ended (%s)", p.cmd.ProcessState))
		case <-timeout:
			return p.failure(fmt.Sprintf("was not ready after %s", startTimeout))
		case <-time.After(pollInterval):
		}
	}
	return nil
}

func (p *Process) failure(what string) error {
	lines := p.logLines()
	tail := lines[max(0, len(lines)-logTailLines):]
	return fmt.Errorf("%s %s; its last output:\n%s", p.cmd.Path, what, strings.Join(tail, "\n"))
}

func (p *Process) logLines() []string {
	content, _ := os.ReadFile(p.logPath) // An unreadable log matches nothing, and the wait times out.
	return strings.Split(strings.TrimSpace(string(content)), "\n")
}
