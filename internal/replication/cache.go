package replication

import (
	"slices"
	"sort"
	"sync"

	"github.com/peerd-net/peerd/internal/feed"
)

const (
	cacheBytes = 12 << 20
	// cacheOverhead is roughly what a parsed batch costs beyond its bytes.
	cacheOverhead = 400
)

// cache keeps recent batches in memory, oldest out first. It spares live readers
// the disk, and is the only place where a peer that merely reads holds data.
type cache struct {
	mu      sync.Mutex
	entries []cacheEntry
	bytes   int
}

type cacheEntry struct {
	replica *replica
	batch   *feed.Batch
}

// remember caches a batch if the topic has readers. A loose batch becomes
// readable by that; any other only once it is held.
func (r *Replicator) remember(t *replica, b *feed.Batch, loose bool) {
	if !t.addCached(b, loose) {
		return
	}
	c := &r.cache
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries, c.bytes = append(c.entries, cacheEntry{t, b}), c.bytes+len(b.Raw)+cacheOverhead
	for c.bytes > cacheBytes && len(c.entries) > 1 {
		oldest := c.entries[0]
		c.entries[0], c.entries = cacheEntry{}, c.entries[1:]
		c.bytes -= len(oldest.batch.Raw) + cacheOverhead
		oldest.replica.dropCached(oldest.batch)
	}
}

func (t *replica) addCached(b *feed.Batch, loose bool) (added bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.views) == 0 {
		return false
	}
	f := t.feed(b.Feed, &b.Header)
	i := f.cachedIndex(b.First)
	if added = i == len(f.cached) || f.cached[i].First > b.Last; added {
		f.cached = slices.Insert(f.cached, i, b)
	}
	if loose {
		f.loose = f.loose.Union(b.Ranges())
		t.touch(f)
	}
	return added
}

func (t *replica) dropCached(b *feed.Batch) {
	t.mu.Lock()
	defer t.mu.Unlock()
	f := t.feeds[b.Feed]
	if i := f.cachedIndex(b.First); i == 0 {
		f.cached[0], f.cached = nil, f.cached[1:]
	} else {
		f.cached = slices.Delete(f.cached, i, i+1)
	}
	if f.loose.Contains(b.First) {
		f.loose = f.loose.Subtract(b.Ranges())
		t.touch(f)
	}
}

// cachedIndex is the place of the first cached batch that ends at or after seq.
func (f *feedState) cachedIndex(seq uint64) int {
	return sort.Search(len(f.cached), func(i int) bool { return f.cached[i].Last >= seq })
}

// cachedRun returns the consecutive cached batches from the one containing first.
// It stops at what this peer has not recorded as seen.
func (f *feedState) cachedRun(first, last uint64, maxBytes int) []*feed.Batch {
	var run []*feed.Batch
	for _, b := range f.cached[f.cachedIndex(first):] {
		if b.First > first || first > last || b.Last > f.seen || maxBytes <= 0 {
			break
		}
		run, first, maxBytes = append(run, b), b.Last+1, maxBytes-len(b.Raw)
	}
	return run
}
