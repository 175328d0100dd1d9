package overlay

import (
	"net"
	"slices"
	"testing"

	ma "github.com/multiformats/go-multiaddr"
)

func TestAnyAddressBecomesTheMachinesOwn(t *testing.T) {
	t.Parallel()
	interfaces, err := net.InterfaceAddrs()
	if err != nil {
		t.Fatal(err)
	}
	var want []string
	for _, address := range interfaces {
		if network, ok := address.(*net.IPNet); ok && network.IP.To4() != nil && !network.IP.IsLoopback() {
			want = append(want, net.JoinHostPort(network.IP.String(), "7420"))
		}
	}
	if want == nil {
		want = []string{"127.0.0.1:7420"}
	}
	want = want[:min(len(want), maxAddresses-maxObserved)]

	var got []string
	for _, addr := range detectAddresses(ma.StringCast("/ip4/0.0.0.0/tcp/7420")) {
		got = append(got, hostPort(addr))
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
