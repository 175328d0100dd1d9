//go:build unix

package cluster

import "syscall"

// Pause freezes the peer with SIGSTOP: its connections stay open and silent.
func (p *Peer) Pause() {
	p.t.Helper()
	p.Signal(syscall.SIGSTOP)
}

// Resume lets a paused peer go on.
func (p *Peer) Resume() {
	p.t.Helper()
	p.Signal(syscall.SIGCONT)
}
