package e2e

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/peerd-net/peerd/api"
	"github.com/peerd-net/peerd/test/cluster"
)

// TestThirtyPeers is too heavy to run beside other tests.
func TestThirtyPeers(t *testing.T) {
	c := cluster.New(t)
	peers := c.Start(30)
	readersGetEverythingByGossip(t, c, peers)
	simultaneousCreationsMerge(t, c, peers)
}

func readersGetEverythingByGossip(t *testing.T, c *cluster.Cluster, peers []*cluster.Peer) {
	peers[0].Configure("news", `{"replicas":3}`)
	others := cluster.Without(peers, c.AwaitCopies(peers[0], "news", 3)...)
	publisher, readers := others[3], []*cluster.Peer{others[8], others[17], others[26]}
	var streams []*cluster.Stream
	for _, reader := range readers {
		streams = append(streams, reader.Open("news", "follow=true"))
	}
	deliver := func(lines []string) {
		for request := range slices.Chunk(lines, 10) {
			publisher.PublishReplicated("news", request...)
		}
		for i, stream := range streams {
			if err := cluster.Diff(stream.Take(len(lines)), lines); err != nil {
				t.Fatalf("on %s: %v", readers[i], err)
			}
		}
	}
	deliver(cluster.Lines("story", 1000))

	// Until the mesh has formed, catch-up may carry everything.
	for _, reader := range readers {
		cluster.Await(t, "gossipsub to carry a batch to "+reader.Name, func(context.Context) error {
			deliver(cluster.Lines("update", 10))
			if received := reader.Metric("peerd_gossip_messages_total", "direction=received"); received == 0 {
				return fmt.Errorf("it has received %v", received)
			}
			return nil
		})
	}
}

func simultaneousCreationsMerge(t *testing.T, c *cluster.Cluster, peers []*cluster.Peer) {
	topics := cluster.Lines("race", 5)
	for i, topic := range topics {
		var race errgroup.Group
		for _, p := range []*cluster.Peer{peers[i], peers[len(peers)-1-i]} {
			race.Go(func() error {
				_, err := p.TryPublish(t.Context(), topic, "", []byte(p.Name))
				return err
			})
		}
		if err := race.Wait(); err != nil {
			t.Fatal(err)
		}
	}
	for i, topic := range topics {
		cluster.Await(t, "one set of keepers for "+topic, func(ctx context.Context) error {
			_, err := c.TryAgreedCopies(ctx, topic, 3)
			return err
		})
		for _, reader := range []*cluster.Peer{peers[i], peers[15], peers[len(peers)-1-i]} {
			reader.AwaitMessages(topic, []string{peers[i].Name, peers[len(peers)-1-i].Name})
		}
	}
}

func TestCensusFollowsChanges(t *testing.T) {
	t.Parallel()
	c := cluster.New(t, quickRepair)
	peers := c.Start(20)
	awaitCensus(t, c, "the start", 0)

	topics := cluster.Lines("topic", 4)
	for i, topic := range topics {
		peers[i].PublishReplicated(topic, cluster.Lines("line", 100)...)
	}
	root := slices.MinFunc(peers, func(a, b *cluster.Peer) int { return strings.Compare(a.ID(), b.ID()) })
	root.Kill()
	cluster.Without(peers, root)[0].Stop()
	awaitCensus(t, c, "publishes, the root's death and a leave", len(topics))

	root.Start()
	awaitCensus(t, c, "the root's return", len(topics))
}

// awaitCensus waits until every peer's totals are the sum of what each peer
// says about itself, with nothing at risk.
func awaitCensus(t *testing.T, c *cluster.Cluster, change string, topics int) {
	t.Helper()
	running := c.Running()
	cluster.AwaitWithin(t, 30*time.Second, "the census to reflect "+change, func(context.Context) error {
		want := api.Network{Peers: len(running), Topics: topics}
		for _, p := range running {
			want.StoredBytes += cluster.Get[api.Status](p, "/v1/status").StoredBytes
		}
		for _, p := range running {
			if got := cluster.Get[api.Network](p, "/v1/network"); got != want {
				return fmt.Errorf("%s counts %+v, want %+v", p, got, want)
			}
		}
		return nil
	})
}
