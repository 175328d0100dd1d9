package replication

import (
	"context"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peerd-net/peerd/internal/feed"
	"github.com/peerd-net/peerd/internal/wake"
)

const (
	// Under traffic some push is always on its way, so a keeper that is behind
	// gets a few short chances to catch up with the moment of the question.
	summaryRounds = 4
	summaryPause  = 25 * time.Millisecond
)

// Summary describes a topic's contents as far as its members can be reached.
type Summary struct {
	Messages uint64
	Bytes    int64
	// InSync lists the keepers that have all of those messages.
	InSync []peer.ID
}

// Summarize asks the members of the topics what they hold.
func (r *Replicator) Summarize(ctx context.Context, topics []string) []Summary {
	views := make([]*View, len(topics))
	for i, topic := range topics {
		views[i] = r.Open(topic, false, func() {})
		defer views[i].Close()
	}
	r.Refresh(ctx, views)
	summaries, contents := make([]Summary, len(views)), make([]map[feed.ID]feed.Ranges, len(views))
	for i, v := range views {
		summaries[i], contents[i] = v.contents()
	}
	for round := 1; ; round++ {
		var behind []peer.ID
		for i, v := range views {
			summaries[i].InSync, behind = v.inSync(contents[i], behind)
		}
		if len(behind) == 0 || round == summaryRounds || !wake.Sleep(ctx, summaryPause) {
			return summaries
		}
		ctx, cancel := context.WithTimeout(ctx, refreshPatience/summaryRounds)
		r.sync(ctx, behind)
		cancel()
	}
}

func (f *feedState) copies(self peer.ID) []remoteHolding {
	return append([]remoteHolding{{peer: self, held: f.local.Held, expired: f.local.Expired, bytes: f.local.Bytes}}, f.remote...)
}

// contents is the messages that any member holds. Where none holds them all, their size is an estimate.
func (v *View) contents() (Summary, map[feed.ID]feed.Ranges) {
	t := v.replica
	purged := t.owner.Directory.Topic(t.name).Purged
	t.mu.Lock()
	defer t.mu.Unlock()
	var summary Summary
	contents := map[feed.ID]feed.Ranges{}
	for id, f := range t.feeds {
		var all feed.Ranges
		var fullest remoteHolding
		for _, h := range f.copies(t.owner.self) {
			if all = all.Union(h.held); h.held.Count() > fullest.held.Count() {
				fullest = h
			}
		}
		if all = all.Subtract(feed.Span(1, purged[id])); len(all) > 0 {
			contents[id] = all
			summary.Messages += all.Count()
			summary.Bytes += int64(float64(fullest.bytes) * (float64(all.Count()) / float64(fullest.held.Count())))
		}
	}
	return summary, contents
}

// inSync lists the keepers that answered and have the contents, and adds the others that answered to behind.
func (v *View) inSync(contents map[feed.ID]feed.Ranges, behind []peer.ID) (inSync, _ []peer.ID) {
	t, self := v.replica, v.replica.owner.self
	keepers := t.owner.Directory.Topic(t.name).Keepers()
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, keeper := range keepers {
		if keeper != self && !slices.Contains(v.fresh, keeper) {
			continue
		}
		complete := true
		for id, all := range contents {
			complete = complete && slices.ContainsFunc(t.feeds[id].copies(self), func(h remoteHolding) bool {
				return h.peer == keeper && h.handled().Covers(all)
			})
		}
		if complete {
			inSync = append(inSync, keeper)
		} else if !slices.Contains(behind, keeper) {
			behind = append(behind, keeper)
		}
	}
	return inSync, behind
}
