package placement

import (
	"fmt"
	"testing"

	"github.com/peerd-net/peerd/test/cluster"
)

func TestCopiesSpreadOverZones(t *testing.T) {
	t.Parallel()
	c := cluster.New(t, "--repair-delay=1s")
	zones := map[*cluster.Peer]string{}
	start := func(n int, zone string) []*cluster.Peer {
		peers := c.Start(n, "--zone="+zone)
		for _, p := range peers {
			zones[p] = zone
		}
		return peers
	}
	inZones := func(want int) func([]*cluster.Peer) error {
		return func(keepers []*cluster.Peer) error {
			used := map[string]bool{}
			for _, p := range keepers {
				used[zones[p]] = true
			}
			if len(used) != want {
				return fmt.Errorf("the keepers %v are in zones %v", keepers, used)
			}
			return nil
		}
	}

	first := start(3, "a")[0]
	first.PublishReplicated("early", "hello")
	settle(t, c, "early", 3, inZones(1))
	inB := start(2, "b")
	start(1, "c")
	settle(t, c, "early", 3, inZones(3))

	topics := append(topicNames(8), "early")
	for _, topic := range topics {
		first.PublishReplicated(topic, "again")
		if err := inZones(3)(c.AwaitCopies(first, topic, 3)); err != nil {
			t.Errorf("%s: %v", topic, err)
		}
	}
	inB[0].Wipe()
	for _, topic := range topics {
		settle(t, c, topic, 3, inZones(3))
	}
}

func TestKeepOnAndNoKeepDecideWhoKeeps(t *testing.T) {
	t.Parallel()
	c := cluster.New(t)
	plain := c.Start(3)
	sensor := c.Start(1, "--no-keep", "--tag=server")[0]
	sensor.PublishReplicated("tele.old", "hello")
	settle(t, c, "tele.old", 3, noneOf(sensor))

	servers := c.Start(2, "--tag=server")
	onServers := noneOf(cluster.Without(c.Peers, servers...)...)
	servers[0].Configure("tele.**", `{"replicas":2,"keep_on":["server"]}`)
	settle(t, c, "tele.old", 2, onServers)
	sensor.PublishReplicated("tele.new", "hello")
	settle(t, c, "tele.new", 2, onServers)

	for _, p := range append(plain, sensor, servers[0]) {
		p.Wipe()
	}
	servers[1].AwaitMessages("tele.*", []string{"hello", "hello"})
}
