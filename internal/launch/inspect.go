package launch

// PID returns the process id of the peer's latest start.
func (p *Peer) PID() int { return p.process.cmd.Process.Pid }

// DataDir returns the peer's data directory.
func (p *Peer) DataDir() string { return p.data }
