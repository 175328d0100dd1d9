//go:build system && linux

package faults

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// namespace is a network namespace that lives as long as its file is open.
type namespace struct{ file *os.File }

func newNamespace(t *testing.T) namespace {
	t.Helper()
	var n namespace
	must(t, visit(func() error { return unix.Unshare(unix.CLONE_NEWNET) }, func() (err error) {
		n.file, err = os.Open("/proc/thread-self/ns/net")
		return err
	}))
	t.Cleanup(func() { n.file.Close() })
	return n
}

// Do implements cluster.Host.
func (n namespace) Do(f func() error) error {
	return visit(func() error { return unix.Setns(int(n.file.Fd()), unix.CLONE_NEWNET) }, f)
}

// visit runs f on a thread that enter has moved to another namespace.
func visit(enter, f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := os.Open("/proc/thread-self/ns/net")
	if err != nil {
		return err
	}
	defer home.Close()
	if err := enter(); err != nil {
		return fmt.Errorf("enter a network namespace: %w", err)
	}
	defer func() {
		if err := unix.Setns(int(home.Fd()), unix.CLONE_NEWNET); err != nil {
			panic(fmt.Errorf("leave a network namespace: %w", err))
		}
	}()
	return f()
}

func (n namespace) ip(format string, args ...any) error {
	return n.Do(func() error { return execute(fmt.Sprintf(format, args...), "ip", "-batch", "-") })
}

// network is a bridge that leads nowhere but to its hosts.
type network struct {
	t         *testing.T
	bridge    namespace
	hosts     []*host
	addresses int // Handed out so far.
}

func newNetwork(t *testing.T) *network {
	t.Helper()
	n := &network{t: t, bridge: newNamespace(t)}
	must(t, n.bridge.ip("link add br0 up type bridge\n"))
	return n
}

func (n *network) nextAddress() string {
	n.addresses++
	return fmt.Sprintf("10.77.%d.%d", n.addresses/200, 1+n.addresses%200)
}

// host is a namespace on the bridge. Clients reach its peer through its own
// loopback interface, which no fault touches.
type host struct {
	namespace
	network *network
	mac     string
	address string
	rules   map[string]int // How many faults want each firewall rule.
}

func (n *network) addHost() *host {
	n.t.Helper()
	index := len(n.hosts)
	h := &host{
		namespace: newNamespace(n.t),
		network:   n,
		mac:       fmt.Sprintf("02:00:00:00:00:%02x", index),
		address:   n.nextAddress(),
		rules:     make(map[string]int),
	}
	must(n.t, n.bridge.ip("link add port%d up master br0 type veth peer name eth0 address %s netns /proc/%d/fd/%d\n",
		index, h.mac, os.Getpid(), h.file.Fd()))
	must(n.t, h.ip("link set lo up\nlink set eth0 up\naddress add %s/16 dev eth0\n", h.address))
	n.hosts = append(n.hosts, h)
	return h
}

// changeAddress moves the host, as a new DHCP lease would. Its open
// connections go silent.
func (h *host) changeAddress() {
	old := h.address
	h.address = h.network.nextAddress()
	must(h.network.t, h.ip("address del %s/16 dev eth0\naddress add %s/16 dev eth0\n", old, h.address))
}

// filter adds an nftables rule for packets from other hosts, and returns the
// function that removes it.
func (h *host) filter(rule string) (undo func()) {
	h.network.t.Helper()
	h.rules[rule]++
	h.loadRules()
	return func() {
		h.rules[rule]--
		h.loadRules()
	}
}

func (h *host) loadRules() {
	h.network.t.Helper()
	script := "flush ruleset\ntable inet faults {\nchain input {\ntype filter hook input priority 0\niifname lo accept\n"
	for rule, uses := range h.rules {
		if uses > 0 {
			script += rule + "\n"
		}
	}
	must(h.network.t, h.Do(func() error { return execute(script+"}\n}\n", "nft", "-f", "-") }))
}

// deafen drops every packet from the senders at the receivers. It matches
// hardware addresses, which a change of IP address leaves alone.
func deafen(receivers, senders []*machine) (undo func()) {
	var macs []string
	for _, m := range senders {
		macs = append(macs, m.host.mac)
	}
	var undos []func()
	for _, m := range receivers {
		undos = append(undos, m.host.filter("ether saddr { "+strings.Join(macs, ", ")+" } drop"))
	}
	return all(undos...)
}

// partition cuts two groups off from each other, silently.
func partition(one, other []*machine) (heal func()) {
	return all(deafen(one, other), deafen(other, one))
}

func all(functions ...func()) func() {
	return func() {
		for _, f := range functions {
			f()
		}
	}
}
