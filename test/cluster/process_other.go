//go:build !linux

package cluster

import "os/exec"

// dieWithParent needs Linux; elsewhere only the tests' cleanups end children.
func dieWithParent(*exec.Cmd) {}
