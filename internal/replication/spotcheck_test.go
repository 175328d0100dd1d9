package replication

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/peerd-net/peerd/internal/feed"
	"github.com/peerd-net/peerd/internal/overlay"
	"github.com/peerd-net/peerd/internal/store"
)

// startProver runs a store and an overlay that answer spot checks and nothing else.
func startProver(t *testing.T, join ...string) (r *Replicator, stop func()) {
	t.Helper()
	st, err := store.Open(store.Config{Dir: t.TempDir()})
	if err != nil {
		t.Fatal(err)
	}
	o, err := overlay.New(overlay.Config{
		Key: st.Identity(), NetworkKey: make([]byte, 32), Listen: "127.0.0.1:0", Join: join, FailureTimeout: 20 * time.Second, Store: st,
	})
	if err != nil {
		t.Fatal(err)
	}
	r = &Replicator{Config: Config{Store: st, Overlay: o}, self: o.ID(), serving: semaphore.NewWeighted(1)}
	overlay.Serve(o, spotProtocol, maxSpotCheckBytes, r.prove)
	var storing, running errgroup.Group
	storeCtx, stopStore := context.WithCancel(context.Background())
	ctx, cancel := context.WithCancel(storeCtx)
	storing.Go(func() error { return st.Run(storeCtx) })
	running.Go(func() error { return o.Run(ctx) })
	stop = sync.OnceFunc(func() {
		cancel()
		err := running.Wait()
		stopStore()
		if err := errors.Join(err, storing.Wait(), st.Close()); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(stop)
	return r, stop
}

func TestASpotCheckIsPassedOnlyWithTheSameBytes(t *testing.T) {
	keeper, stopKeeper := startProver(t)
	checker, _ := startProver(t, keeper.Overlay.Addresses()...)
	select {
	case <-checker.Overlay.Joined():
	case <-time.After(time.Minute):
		t.Fatal("the checker did not join")
	}
	header := feed.Header{Topic: "t"}
	cases := []struct {
		name, own, theirs string
		disproved         bool
	}{
		{"the same batch", "a", "a", false},
		{"a missing batch", "b", "", true},
		{"other bytes", "c", "x", true},
		{"a batch that the checker lacks", "", "d", false},
	}
	for i, c := range cases {
		seq := uint64(i + 1)
		for r, payload := range map[*Replicator]string{checker: c.own, keeper: c.theirs} {
			if payload == "" {
				continue
			}
			batch := feed.Seal(checker.Store.Identity(), feed.Draft{Header: header, First: seq, Messages: []feed.Message{{Payload: []byte(payload)}}})
			if err := r.Store.Commit(store.Write{Batches: []store.Aged{{Batch: batch}}}); err != nil {
				t.Fatal(err)
			}
		}
		if got := checker.disproved(t.Context(), claim{keeper: keeper.self, feed: header.ID(), seq: seq}); got != c.disproved {
			t.Errorf("%s: disproved is %v, want %v", c.name, got, c.disproved)
		}
	}
	stopKeeper()
	if checker.disproved(t.Context(), claim{keeper: keeper.self, feed: header.ID(), seq: 2}) {
		t.Error("silence counted as a failed check")
	}
}
