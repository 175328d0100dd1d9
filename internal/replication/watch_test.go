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

func TestAKeeperMustReturnWithWhatItConfirmed(t *testing.T) {
	header := feed.Header{Topic: "t"}
	for name, c := range map[string]struct {
		confirmed      bool
		held, expired  feed.Ranges
		purged, lapsed uint64
		lost           bool
	}{
		"whole":                  {confirmed: true, held: feed.Span(1, 12)},
		"expired":                {confirmed: true, held: feed.Span(5, 10), expired: feed.Span(1, 4)},
		"expired elsewhere":      {confirmed: true, held: feed.Span(11, 12), lapsed: 10},
		"purged":                 {confirmed: true, purged: 10},
		"short":                  {confirmed: true, held: feed.Span(1, 9), lost: true},
		"empty":                  {confirmed: true, lost: true},
		"empty, never confirmed": {},
	} {
		watcher := &replica{name: "t", owner: &Replicator{headers: map[feed.ID]*feed.Header{}}, watching: []source{{peer: "a"}}}
		watcher.setRemote("a", []feed.Holding{{Header: header, ID: header.ID(), Held: feed.Span(1, 10)}}, &wire.WatchNews{Full: true, Confirms: c.confirmed}, nil)
		watcher.forget("a")
		watcher.forget("a") // A redial failed.
		var holdings []feed.Holding
		if c.held != nil {
			holdings = []feed.Holding{{Header: header, ID: header.ID(), Held: c.held, Expired: c.expired, Lapsed: c.lapsed}}
		}
		purged := map[feed.ID]uint64{header.ID(): c.purged}
		if watcher.setRemote("a", nil, &wire.WatchNews{Full: true, More: true}, purged) {
			t.Errorf("%s: judged before all of its news was in", name)
		}
		if lost := watcher.setRemote("a", holdings, &wire.WatchNews{}, purged); lost != c.lost {
			t.Errorf("%s: lost is %v, want %v", name, lost, c.lost)
		}
		if watcher.setRemote("a", holdings, &wire.WatchNews{}, purged) {
			t.Errorf("%s: one loss counted twice", name)
		}
	}
}
