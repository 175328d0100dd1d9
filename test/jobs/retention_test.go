package jobs

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"testing"

	"github.com/peerd-net/peerd/api"
	"github.com/peerd-net/peerd/test/cluster"
)

const mebibyte = 1 << 20

func expectGap(t *testing.T, reading cluster.Reading, reason string) {
	t.Helper()
	if len(reading.Gaps) == 0 || reading.Gaps[0].Reason != reason {
		t.Fatalf("gaps %+v, want one that is %s", reading.Gaps, reason)
	}
}

func TestNothingPurgedOrDeletedComesBack(t *testing.T) {
	c := cluster.New(t)
	peers := c.Start(3)
	peers[0].PublishReplicated("purged", "old1", "old2")
	peers[0].PublishReplicated("deleted", "old")
	c.AwaitCopies(peers[0], "purged", 3)
	c.AwaitCopies(peers[0], "deleted", 3)
	behind := peers[1].Read("purged", "limit=1").Cursor
	stale := peers[2]
	stale.Kill()
	call(t, peers[1], http.StatusOK, http.MethodDelete, "/v1/topics/purged/messages", "")
	call(t, peers[1], http.StatusOK, http.MethodDelete, "/v1/topics/deleted", "")
	stale.Start()
	for _, p := range peers {
		awaitEmpty(t, p)
		call(t, p, http.StatusNotFound, http.MethodGet, "/v1/topics/deleted/messages", "")
	}
	follower := stale.Open("deleted", "follow=true")
	peers[0].PublishReplicated("purged", "new")
	peers[0].PublishReplicated("deleted", "again")
	if event, err := follower.TryNext(); err != nil || event.Text != "again" {
		t.Fatalf("a follower of the deleted topic got %+v, %v", event, err)
	}
	for _, p := range peers {
		if fresh := p.Read("**", ""); len(fresh.Messages) != 2 || len(fresh.Gaps) > 0 {
			t.Fatalf("a new read on %s: %+v", p, fresh)
		}
		resumed := p.Read("purged", "cursor="+behind)
		expectGap(t, resumed, "purged")
		same(t, "after the gap", resumed.Payloads(), "new")
	}
}

func TestOldMessagesExpire(t *testing.T) {
	c := cluster.New(t)
	peers := c.Start(3)
	peers[0].PublishReplicated("short.lived", "a", "b")
	behind := peers[1].Read("short.lived", "limit=1").Cursor
	peers[1].Configure("short.*", `{"max_age":"1s"}`)
	for _, p := range peers {
		awaitEmpty(t, p)
	}
	expectGap(t, peers[2].Read("short.lived", "cursor="+behind), "expired")

	heir := c.Start(1)[0]
	for _, p := range peers {
		p.Output(nil, "drain", "--timeout", "40s")
		p.Stop()
	}
	heir.Restart()
	expectGap(t, heir.Read("short.lived", "cursor="+behind), "expired")
}

func TestDiskUseStaysLevelUnderMaxBytes(t *testing.T) {
	const limit, constant = 8 * mebibyte, 2 * mebibyte
	c := cluster.New(t)
	keepers, edge := c.Start(2), c.Start(1, "--no-keep")[0]
	edge.Configure("ring", fmt.Sprintf(`{"replicas":2,"max_bytes":%d}`, limit))
	payload := bytes.Repeat([]byte("x"), mebibyte/4)
	for round := range 2 {
		for range 10 * limit / len(payload) {
			if _, err := edge.TryPublish(t.Context(), "ring", "", payload); err != nil {
				t.Fatal(err)
			}
		}
		for _, p := range keepers {
			awaitStatus(t, p, fmt.Sprint("is level after round ", round), func(s api.Status) bool {
				return s.StoredBytes <= limit+mebibyte && s.DiskBytes <= 2*limit+constant
			})
		}
	}
	awaitStatus(t, edge, "has its disk back", func(s api.Status) bool { return s.StoredBytes == 0 && s.DiskBytes <= constant })
	if reading := edge.Read("ring", ""); len(reading.Gaps) > 0 || len(reading.Messages) < limit/len(payload)-1 {
		t.Fatalf("%d messages are kept, with gaps %v", len(reading.Messages), reading.Gaps)
	}
}

func TestAFullPeerRefusesOnlyWhileItCannotMoveTopicsAway(t *testing.T) {
	c := cluster.New(t)
	small := c.Start(1, "--max-storage=32MiB")[0]
	small.Configure("**", `{"replicas":1}`)
	payload, stored := bytes.Repeat([]byte("x"), mebibyte/2), 0
	for ; ; stored++ {
		_, err := small.TryPublish(t.Context(), fmt.Sprint("bulk.", stored%4), "", payload)
		if errors.Is(err, api.CodeStorageFull) && stored >= 32 {
			break
		}
		if err != nil || stored > 64 {
			t.Fatalf("publish %d: %v", stored, err)
		}
	}
	roomy := c.Start(1)[0]
	cluster.Await(t, "moving topics away makes room", func(ctx context.Context) error {
		_, err := small.TryPublish(ctx, "more", "", payload)
		return err
	})
	if reading := roomy.Read("bulk.*", ""); len(reading.Messages) != stored {
		t.Fatalf("%d of %d messages are left; gaps %v, complete %v", len(reading.Messages), stored, reading.Gaps, reading.Complete)
	}
}
