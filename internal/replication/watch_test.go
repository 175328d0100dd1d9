package replication

import (
	"testing"
	"testing/synctest"

	"github.com/peerd-net/peerd/internal/feed"
	"github.com/peerd-net/peerd/internal/wire"
)

func TestASyncOutlivesTheStreamThatWasAlreadyClosing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, answered := range []bool{true, false} {
			s := &session{progress: make(chan struct{}), asked: 1, begun: 1}
			result := make(chan bool, 1)
			go func() { result <- s.awaitSync(t.Context(), 1, 1) }()
			s.advance(func() { s.ended++ })
			if synctest.Wait(); len(result) > 0 {
				t.Fatal("it gave up before a new stream was tried")
			}
			s.advance(func() {
				if s.begun++; answered {
					s.synced = 1
				} else {
					s.ended++
				}
			})
			if got := <-result; got != answered {
				t.Fatalf("got %v, want %v", got, answered)
			}
		}
	})
}

func TestNewsOfManyFeedsArrivesInPartsAndCountsWhenWhole(t *testing.T) {
	const feeds = 2*holdingsPerUpdate + 1
	news := &wire.WatchNews{Name: "t", Full: true}
	for i := range uint64(feeds) {
		news.Holdings = append(news.Holdings, feed.Holding{Header: feed.Header{Topic: "t", Generation: i}}.Proto())
	}
	watcher := &replica{name: "t", owner: &Replicator{headers: map[feed.ID]*feed.Header{}}, watching: []source{{peer: "a"}}}
	parts := split(news)
	for _, part := range parts {
		if watcher.source("a").answered {
			t.Fatal("a part counted as the whole")
		}
		var holdings []feed.Holding
		for _, encoded := range part.Holdings {
			holding, _ := feed.HoldingFromProto(encoded)
			holdings = append(holdings, holding)
		}
		watcher.setRemote("a", holdings, part, nil)
	}
	if len(parts) != 3 || len(watcher.feeds) != feeds || !watcher.source("a").answered {
		t.Fatalf("%d parts brought %d feeds", len(parts), len(watcher.feeds))
	}
}
