package replication

import (
	"slices"
	"testing"

	"github.com/peerd-net/peerd/internal/feed"
	"github.com/peerd-net/peerd/internal/wire"
)

func TestOnlyWhatNobodyHasOrGaveUpIsAnOrphan(t *testing.T) {
	header := feed.Header{Topic: "t"}
	reader := &replica{
		name: "t", owner: &Replicator{headers: map[feed.ID]*feed.Header{}},
		watching: []source{{peer: "a"}}, views: []*View{{wake: func() {}}},
	}
	for seq := uint64(1); seq <= 7; seq++ {
		reader.addCached(&feed.Batch{Header: header, Feed: header.ID(), First: seq, Last: seq}, true)
	}
	reader.setLocal(&feed.Holding{Header: header, ID: header.ID(), Held: feed.Span(6, 6)})
	keeper := feed.Holding{Header: header, ID: header.ID(), Held: feed.Span(5, 5), Expired: feed.Span(3, 3)}
	reader.setRemote("a", []feed.Holding{keeper}, &wire.WatchNews{Full: true}, nil)
	var got []uint64
	for b := range reader.orphans(map[feed.ID]uint64{header.ID(): 2}) {
		got = append(got, b.First)
	}
	if slices.Sort(got); !slices.Equal(got, []uint64{4, 7}) {
		t.Errorf("the orphans are %v, want 4 and 7", got)
	}
}
