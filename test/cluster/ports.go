package cluster

import (
	"fmt"
	"math/rand/v2"
	"net"
	"testing"
)

// Ports are taken from below the range that kernels give to outgoing
// connections, so that a stopped peer finds its own free when it restarts.
const (
	firstPort = 10000
	lastPort  = 32000
)

// FreeAddress returns a loopback HOST:PORT that no other test, in this process
// or another, is given until t ends.
func FreeAddress(t testing.TB) string {
	t.Helper()
	for range 1000 {
		address := fmt.Sprintf("127.0.0.1:%d", firstPort+rand.N(lastPort-firstPort))
		// Holding the UDP port of the same number is the reservation.
		claim, err := net.ListenPacket("udp", address)
		if err != nil {
			continue
		}
		probe, err := net.Listen("tcp", address)
		if err != nil {
			claim.Close()
			continue
		}
		probe.Close()
		t.Cleanup(func() { claim.Close() })
		return address
	}
	t.Fatalf("no free port from %d to %d", firstPort, lastPort)
	return ""
}
