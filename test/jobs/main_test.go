// Package jobs tests messaging and maintenance with real processes on loopback:
// the jobs that the recipes describe, and the features that they rest on.
package jobs

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/peerd-net/peerd/api"
	"github.com/peerd-net/peerd/test/cluster"
)

func TestMain(m *testing.M) { cluster.Main(m) }

func same(t *testing.T, what string, got []string, want ...string) {
	t.Helper()
	if err := cluster.Diff(got, want); err != nil {
		t.Fatalf("%s: %v", what, err)
	}
}

// call sends a request that must be answered with the given status.
func call(t *testing.T, p *cluster.Peer, want int, method, path, body string) {
	t.Helper()
	status, err := p.TryCall(t.Context(), method, path, strings.NewReader(body), nil)
	if problem := (*api.Problem)(nil); errors.As(err, &problem) {
		status = problem.Status
	}
	if status != want && (want != http.StatusOK || status != http.StatusNoContent) {
		t.Fatalf("%s %s on %s: status %d, want %d (%v)", method, path, p, status, want, err)
	}
}

// awaitStatus waits until a peer's status satisfies a condition.
func awaitStatus(t *testing.T, p *cluster.Peer, what string, holds func(api.Status) bool) {
	t.Helper()
	cluster.Await(t, p.Name+" "+what, func(ctx context.Context) error {
		var status api.Status
		if err := p.TryGet(ctx, "/v1/status", &status); err != nil || holds(status) {
			return err
		}
		return fmt.Errorf("it stores %d bytes on %d of disk", status.StoredBytes, status.DiskBytes)
	})
}

func awaitEmpty(t *testing.T, p *cluster.Peer) {
	t.Helper()
	awaitStatus(t, p, "holds nothing", func(s api.Status) bool { return s.StoredBytes == 0 && s.UnreplicatedBytes == 0 })
}
