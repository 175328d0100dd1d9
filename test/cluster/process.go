package cluster

import (
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
)

// Host is a place other than the test's own network, such as a namespace.
type Host interface {
	// Do runs f so that the sockets and processes it makes are on the host.
	Do(f func() error) error
}

func on(host Host, f func() error) error {
	if host == nil {
		return f()
	}
	return host.Do(f)
}

// process is a child that cannot outlive the test binary.
type process struct {
	cmd      *exec.Cmd
	exited   chan struct{}
	expected atomic.Bool // The test asked for its end.
}

func spawn(host Host, cmd *exec.Cmd) (*process, error) {
	p := &process{cmd: cmd, exited: make(chan struct{})}
	dieWithParent(cmd)
	started := make(chan error, 1)
	go func() {
		defer close(p.exited)
		started <- on(host, func() error {
			// The parent that the kernel watches is the thread, so it must stay.
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			if err := cmd.Start(); err != nil {
				return err
			}
			started <- nil
			_ = cmd.Wait() // Its outcome is in cmd.ProcessState.
			return nil
		})
	}()
	return p, <-started
}

func (p *process) running() bool {
	if p == nil {
		return false
	}
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

func (p *process) kill() {
	if p.running() {
		p.expected.Store(true)
		_ = p.cmd.Process.Kill() // It may have ended just now.
		<-p.exited
	}
}

// environment is the test's own, less whatever would configure peerd.
func environment(extra []string) []string {
	inherited := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "PEERD_") })
	return append(inherited, extra...)
}
