package directory

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"

	"github.com/peerd-net/peerd/internal/wire"
)

const (
	compareProtocol protocol.ID = "/peerd/directory-compare/1"
	pullProtocol    protocol.ID = "/peerd/directory-pull/1"

	maxCompareBytes = 1 << 10
	// pullDigests is where the buckets of one pull are cut.
	pullDigests = 8192
)

// reconcile is one round of a link's compare lane: it takes every record of
// the neighbour's that differs from ours.
func (d *Directory) reconcile(ctx context.Context, l *link) error {
	l.mu.Lock()
	request := &wire.DirectoryCompare{Mutual: l.mutual}
	l.mutual = false
	l.mu.Unlock()
	d.mu.RLock()
	request.Root = d.table.root
	d.mu.RUnlock()

	var reply wire.DirectoryCompareReply
	if err := d.call(ctx, l, compareProtocol, request, &reply); err != nil {
		return err
	}
	switch len(reply.Buckets) {
	case 0:
	case bucketCount:
		if err := d.pull(ctx, l, reply.Buckets); err != nil {
			return err
		}
	default:
		return fmt.Errorf("received %d bucket digests instead of %d", len(reply.Buckets), bucketCount)
	}
	d.markSynced()
	return nil
}

func (d *Directory) serveCompare(_ context.Context, from peer.ID, request *wire.DirectoryCompare) (*wire.DirectoryCompareReply, error) {
	reply := new(wire.DirectoryCompareReply)
	d.mu.RLock()
	if request.Root != d.table.root {
		for i := range d.table.buckets {
			reply.Buckets = append(reply.Buckets, d.table.buckets[i].digest)
		}
	}
	d.mu.RUnlock()
	if l := d.link(from); l != nil && request.Mutual && len(reply.Buckets) > 0 {
		l.compare(false)
	}
	return reply, nil
}

// pull fetches the buckets whose digests differ from theirs, page by page.
func (d *Directory) pull(ctx context.Context, l *link, theirs []uint64) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case d.pulling <- struct{}{}:
		defer func() { <-d.pulling }()
	}
	// The other neighbours probably have this news already, so they are asked
	// to compare instead of being sent it all.
	learned := false
	defer func() {
		for _, other := range d.currentLinks() {
			if learned && other != l {
				other.compare(true)
			}
		}
	}()

	d.mu.RLock()
	buckets := d.table.differing(theirs)
	d.mu.RUnlock()
	for after := ""; len(buckets) > 0; {
		d.mu.RLock()
		request := d.table.pullRequest(buckets, after)
		d.mu.RUnlock()
		d.metrics.pulls.Inc()
		var reply wire.DirectoryPullReply
		if err := d.call(ctx, l, pullProtocol, request, &reply); err != nil {
			return err
		}
		if reply.Finished > uint32(len(request.Buckets)) || reply.Finished == 0 && reply.After <= after {
			return errors.New("a page of directory records does not follow the one before")
		}
		d.absorbAll(l.peer, reply.Records, func(string) { learned = true })
		buckets, after = buckets[reply.Finished:], reply.After
	}
	return nil
}

func (d *Directory) servePull(_ context.Context, _ peer.ID, request *wire.DirectoryPull) (*wire.DirectoryPullReply, error) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.table.page(request)
}

// differing returns the buckets in which another peer may have something new.
func (t *table) differing(theirs []uint64) (buckets []int) {
	for i, digest := range theirs {
		if digest != 0 && digest != t.buckets[i].digest {
			buckets = append(buckets, i)
		}
	}
	return buckets
}

// pullRequest describes as many of the buckets as fit.
func (t *table) pullRequest(buckets []int, after string) *wire.DirectoryPull {
	request, digests := &wire.DirectoryPull{After: after}, 0
	for _, i := range buckets {
		described := &wire.DirectoryPull_Bucket{Index: uint32(i)}
		for _, e := range t.buckets[i].entries {
			described.Known = append(described.Known, e.Digest)
		}
		request.Buckets = append(request.Buckets, described)
		if digests += len(described.Known); digests >= pullDigests {
			break
		}
	}
	return request
}

// page answers a pull, in the order of its buckets and then of their keys.
func (t *table) page(request *wire.DirectoryPull) (*wire.DirectoryPullReply, error) {
	if len(request.Buckets) > bucketCount {
		return nil, fmt.Errorf("a directory pull lists more than %d buckets", bucketCount)
	}
	reply, size, after := new(wire.DirectoryPullReply), 0, request.After
	for _, described := range request.Buckets {
		if described.Index >= bucketCount {
			return nil, fmt.Errorf("directory bucket %d does not exist", described.Index)
		}
		for _, e := range t.buckets[described.Index].without(described.Known, after) {
			reply.Records = append(reply.Records, e.signed())
			if size += len(e.stored); size >= pageBytes {
				reply.After = e.Name
				return reply, nil
			}
		}
		reply.Finished++
		after = ""
	}
	return reply, nil
}

// without returns the entries after a key whose digests are not known, sorted by key.
func (b *bucket) without(known []uint64, after string) (entries []*entry) {
	slices.Sort(known)
	for key, e := range b.entries {
		if _, found := slices.BinarySearch(known, e.Digest); !found && key > after {
			entries = append(entries, e)
		}
	}
	slices.SortFunc(entries, func(a, b *entry) int { return strings.Compare(a.Name, b.Name) })
	return entries
}
