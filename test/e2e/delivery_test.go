package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/peerd-net/peerd/api"
	"github.com/peerd-net/peerd/test/cluster"
)

func TestPublishRightAfterOpenArrives(t *testing.T) {
	t.Parallel()
	peers := cluster.New(t).Start(5)
	peers[0].PublishReplicated("known", "history")
	for round := range 20 {
		reader := peers[round%5]
		publisher := cluster.Without(peers, reader)[round/5]
		for _, read := range []struct{ pattern, topic string }{
			{"known", "known"},
			{fmt.Sprintf("fresh%d", round), fmt.Sprintf("fresh%d", round)},
			{fmt.Sprintf("tree%d.*", round), fmt.Sprintf("tree%d.leaf", round)},
		} {
			stream := reader.Open(read.pattern, "since=new&follow=true")
			want := fmt.Sprintf("round %d", round)
			publisher.PublishReplicated(read.topic, want)
			if got := stream.Take(1)[0]; got != want {
				t.Fatalf("%s read %q from %s, want %q", reader, got, read.pattern, want)
			}
			stream.Close()
		}
	}
}

func TestReadResumesOnAnotherPeer(t *testing.T) {
	t.Parallel()
	peers := cluster.New(t).Start(5)
	const rounds, perRequest = 10, 100
	want := make(map[string][]string)
	for round := range rounds {
		for _, p := range peers[:3] {
			lines := cluster.Lines(fmt.Sprintf("%s/%d", p, round), perRequest)
			p.PublishReplicated("orders", lines...)
			want[p.Name] = append(want[p.Name], lines...)
		}
	}

	// Odd limits stop each read in the middle of a batch.
	var got []string
	options := ""
	for hop := range 7 {
		reading := peers[hop%5].Read("orders", options+"&limit=137")
		got = append(got, reading.Payloads()...)
		options = "cursor=" + reading.Cursor
	}

	// A reader whose peer dies keeps what its last cursor covers.
	stream := peers[3].Open("orders", options+"&follow=true")
	for event := (cluster.Event{}); event.Event != "cursor"; {
		var err error
		if event, err = stream.TryNext(); err != nil {
			t.Fatal(err)
		}
		if event.Event == "message" {
			got = append(got, event.Payload())
		}
	}
	peers[3].Kill()
	peers[0].PublishReplicated("orders", "p1/last")
	want["p1"] = append(want["p1"], "p1/last")
	got = append(got, peers[4].Read("orders", "cursor="+stream.Cursor).Payloads()...)

	for publisher, lines := range want {
		own := slices.DeleteFunc(slices.Clone(got), func(line string) bool { return !strings.HasPrefix(line, publisher+"/") })
		if err := cluster.Diff(own, lines); err != nil {
			t.Errorf("from %s: %v", publisher, err)
		}
	}
}

func TestReplyNeverPrecedesItsCause(t *testing.T) {
	t.Parallel()
	const rounds = 40
	c := cluster.New(t)
	keepers := c.Start(3)
	edges := c.Start(3, "--no-keep")
	for topic, trio := range map[string][]*cluster.Peer{
		"keepers": keepers,
		"edges":   edges,
		"mixed":   {edges[0], keepers[0], edges[1]},
	} {
		asker, answerer, listener := trio[0], trio[1], trio[2]
		live := listener.Open(topic, "follow=true")
		inboxes := map[*cluster.Peer]*cluster.Stream{
			asker:    asker.Open(topic, "follow=true"),
			answerer: answerer.Open(topic, "follow=true"),
		}
		// Each speaks on hearing the other, without waiting for its own receipt.
		conversation := cluster.Lines("turn", rounds)
		var publishes errgroup.Group
		for turn, line := range conversation {
			speaker := trio[turn%2]
			if turn > 0 {
				inboxes[speaker].Take(min(turn, 2))
			}
			publishes.Go(func() error {
				_, err := speaker.TryPublish(t.Context(), topic, "timeout=20s", []byte(line))
				return err
			})
		}
		if err := publishes.Wait(); err != nil {
			t.Fatal(err)
		}
		if err := cluster.Diff(live.Take(rounds), conversation); err != nil {
			t.Errorf("live, among %s: %v", topic, err)
		}
		if err := cluster.Diff(edges[2].Read(topic, "").Payloads(), conversation); err != nil {
			t.Errorf("from history, among %s: %v", topic, err)
		}
	}
}

func TestMessagesOutliveTheirPublisherAndTheFirstPeer(t *testing.T) {
	t.Parallel()
	c := cluster.New(t, quickRepair)
	peers := c.Start(3) // So that both victims are keepers.
	first, publisher, survivor := peers[0], peers[1], peers[2]
	lines := cluster.Lines("order", 2000)
	for request := range slices.Chunk(lines, 100) {
		body := []byte(strings.Join(request, "\n"))
		receipt, err := publisher.TryPublish(t.Context(), "orders", "split=lines&copies=3&timeout=20s", body, "Content-Type", "text/plain")
		if err != nil || !receipt.Replicated {
			t.Fatalf("publish: %+v, %v", receipt, err)
		}
	}
	first.Wipe()
	publisher.Wipe()

	newcomers := c.Start(2)
	newcomers[0].AwaitMessages("orders", lines)
	c.AwaitCopies(survivor, "orders", 3)

	// The new copies are real: one of them is enough.
	survivor.Wipe()
	newcomers[0].Wipe()
	newcomers[1].Restart()
	newcomers[1].AwaitMessages("orders", lines)
	if stored := cluster.Get[api.Status](newcomers[1], "/v1/status").StoredBytes; stored == 0 {
		t.Error("the last keeper reports nothing stored")
	}
}

func TestAMessageLeftOnlyInAReadersMemoryReachesTheKeepers(t *testing.T) {
	t.Parallel()
	c := cluster.New(t, "--repair-delay=1h")
	keepers := c.Start(3)
	others := c.Start(2, "--no-keep")
	publisher, reader := others[0], others[1]
	publisher.PublishReplicated("chat", "kept")
	c.AwaitCopies(reader, "chat", 3)
	for _, p := range keepers {
		p.Stop()
	}
	publisher.Publish("chat", "stranded")
	stream := reader.Open("chat", "since=all&follow=true")
	defer stream.Close()
	for stream.Take(1)[0] != "stranded" {
	}
	publisher.Wipe()
	for _, p := range keepers {
		p.Start()
	}
	for _, p := range keepers {
		p.AwaitMessages("chat", []string{"kept", "stranded"})
	}
}
