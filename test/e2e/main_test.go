// Package e2e tests the built daemon and its commands as separate processes on
// loopback. It needs no privileges.
package e2e

import (
	"testing"

	"github.com/peerd-net/peerd/test/cluster"
)

// quickRepair replaces an absent keeper soon enough for a test to watch.
const quickRepair = "--repair-delay=2s"

func TestMain(m *testing.M) { cluster.Main(m) }
