package replication

import (
	"bufio"
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peerd-net/peerd/internal/directory"
	"github.com/peerd-net/peerd/internal/feed"
	"github.com/peerd-net/peerd/internal/store"
	"github.com/peerd-net/peerd/internal/wire"
)

const (
	// fetchBytes and fetchBatches bound one answer, though it always has room for one batch.
	fetchBytes        = 2 << 20
	fetchBatches      = 1024
	concurrentFetches = 8
	// maxAge keeps a claimed age within what a Duration holds.
	maxAge = 200 * 365 * 24 * time.Hour
)

var errNotServed = errors.New("no reachable peer served the messages")

func (r *Replicator) serveFetch(ctx context.Context, stream network.Stream) error {
	var request wire.FetchRequest
	_ = stream.SetReadDeadline(time.Now().Add(transferTimeout))
	if err := wire.Read(bufio.NewReaderSize(stream, 128), &request, 128); err != nil {
		return err
	}
	id, err := feed.IDFromBytes(request.Feed)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, transferTimeout)
	defer cancel()
	if err := r.serving.Acquire(ctx, 1); err != nil {
		return err
	}
	defer r.serving.Release(1)
	batches, err := r.Store.Read(id, request.First, request.Last, min(int(request.MaxBytes&0x7fffffff), fetchBytes))
	if err != nil {
		return err
	}
	out := newBatchWriter(stream)
	for _, stored := range batches[:min(len(batches), fetchBatches)] {
		frame := &wire.BatchFrame{}
		if r.ages(stored.Batch.Topic) {
			frame.AgeMilli = stored.Age.Milliseconds()
		}
		if err := out.write(frame, stored.Batch.Raw); err != nil {
			return err
		}
	}
	return errors.Join(out.write(&wire.BatchFrame{}, nil), out.Flush())
}

// ages reports whether this peer's copies count as aging: only a keeper's do.
func (r *Replicator) ages(topic string) bool {
	state := r.Directory.Topic(topic).State(r.self)
	return state != directory.Gone && state != directory.Holding
}

// fetchFrom gets consecutive batches, beginning with the one that contains
// want.First. No batches and no error means that the peer does not have it.
func (r *Replicator) fetchFrom(ctx context.Context, from peer.ID, id feed.ID, want feed.Range, maxBytes int) ([]store.Aged, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*transferTimeout)
	defer cancel()
	stream, err := r.dial(ctx, from, fetchProtocol)
	if err != nil {
		return nil, err
	}
	resetOnDone(ctx, stream)
	request := &wire.FetchRequest{Feed: id[:], First: want.First, Last: want.Last, MaxBytes: uint32(maxBytes)}
	if err := sendControl(stream, request); err != nil {
		return nil, err
	}
	var batches []store.Aged
	for in := r.newBatchReader(stream); ; {
		frame, err := in.readFrame()
		if err != nil || frame.Length == 0 || maxBytes <= 0 || len(batches) == fetchBatches {
			return batches, err
		}
		b, err := in.readBatch(frame)
		if err != nil {
			return batches, err
		}
		if b.Feed != id || b.First > want.First || b.Last < want.First {
			err := errors.New("a fetch was answered with other messages than those asked for")
			r.reject(from, err)
			return batches, err
		}
		age := time.Duration(min(max(frame.AgeMilli, 0), maxAge.Milliseconds())) * time.Millisecond
		batches, want.First, maxBytes = append(batches, store.Aged{Batch: b, Age: age}), b.Last+1, maxBytes-len(b.Raw)
	}
}

// fetch asks the members that claim want.First, in random order, until one serves it.
func (r *Replicator) fetch(ctx context.Context, t *replica, id feed.ID, want feed.Range, maxBytes int) ([]store.Aged, error) {
	failure := errNotServed
	for _, from := range t.holdersOf(id, want.First) {
		batches, err := r.fetchFrom(ctx, from, id, want, maxBytes)
		if len(batches) > 0 {
			return batches, nil
		}
		failure = errors.Join(failure, err)
	}
	return nil, failure
}

func (t *replica) holdersOf(id feed.ID, seq uint64) []peer.ID {
	t.mu.Lock()
	defer t.mu.Unlock()
	var holders []peer.ID
	if f := t.feeds[id]; f != nil {
		for _, h := range f.remote {
			if h.held.Contains(seq) {
				holders = append(holders, h.peer)
			}
		}
	}
	rand.Shuffle(len(holders), func(i, j int) { holders[i], holders[j] = holders[j], holders[i] })
	return holders
}
