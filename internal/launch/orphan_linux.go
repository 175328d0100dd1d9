package launch

import "syscall"

// dieWithParent leaves no child behind even when the parent gets SIGKILL.
func dieWithParent() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}
