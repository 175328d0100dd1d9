package jobs

import (
	"context"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/peerd-net/peerd/test/cluster"
)

// auditor appends numbered entries through one peer, retrying each under its key until three copies exist.
type auditor struct {
	peer    *cluster.Peer
	written atomic.Int64
	stop    atomic.Bool
	done    sync.WaitGroup
}

func (a *auditor) entry(n int64) string { return fmt.Sprintf("%s entry %d", a.peer.Name, n) }

func (a *auditor) run(t *testing.T) {
	for !a.stop.Load() {
		entry := a.entry(a.written.Load())
		ctx, cancel := context.WithTimeout(t.Context(), cluster.Patience)
		err := cluster.Poll(ctx, func(ctx context.Context) error {
			_, err := a.peer.TryPublish(ctx, "audit", "copies=3", []byte(entry), "Idempotency-Key", entry)
			return err
		})
		if cancel(); err != nil {
			t.Errorf("%s: %v", entry, err)
			return
		}
		a.written.Add(1)
	}
}

func (a *auditor) finish() {
	a.stop.Store(true)
	a.done.Wait()
}

func (a *auditor) awaitProgress(t *testing.T) {
	before := a.written.Load()
	cluster.Await(t, "entries are written through "+a.peer.Name, func(context.Context) error {
		if now := a.written.Load(); now < before+5 {
			return fmt.Errorf("it is at %d", now)
		}
		return nil
	})
}

func checkAudit(t *testing.T, reader *cluster.Peer, auditors []*auditor) {
	t.Helper()
	reading := reader.Read("audit", "")
	for _, a := range auditors {
		var want []string
		for n := range a.written.Load() {
			want = append(want, a.entry(n))
		}
		got := slices.DeleteFunc(reading.Payloads(), func(entry string) bool { return !strings.HasPrefix(entry, a.peer.Name+" ") })
		same(t, "entries of "+a.peer.Name+" on "+reader.Name, got, want...)
	}
	if len(reading.Gaps) > 0 {
		t.Fatalf("gaps on %s: %v", reader, reading.Gaps)
	}
}

func TestAuditLog(t *testing.T) {
	c := cluster.New(t)
	peers := append(c.Start(3, "--zone=east"), c.Start(2, "--zone=west")...)
	peers[0].Output(nil, "topic", "set", "audit", "--protected")
	call(t, peers[4], http.StatusConflict, http.MethodDelete, "/v1/topics/audit", "")
	var auditors []*auditor
	for _, p := range peers {
		a := &auditor{peer: p}
		a.done.Go(func() { a.run(t) })
		t.Cleanup(a.finish)
		auditors = append(auditors, a)
	}

	c.AwaitCopies(peers[0], "audit", 3) // Keepers are in sync under load too.
	for i, p := range peers {
		if i%2 == 0 {
			p.Stop()
		} else {
			p.Kill()
		}
		p.Start()
		p.Output(nil, "health", "--synced", "--wait", "40s")
		auditors[i].awaitProgress(t)
	}

	var victim *cluster.Peer
	for _, a := range auditors {
		if strings.Contains(peers[0].Output(nil, "topic", "show", "audit", "--json"), a.peer.ID()) && victim == nil {
			victim = a.peer
			a.finish()
		}
	}
	victim.Output(nil, "drain", "--timeout", "40s")
	victim.Kill()
	victim.Wipe()
	for _, a := range auditors {
		if a.peer != victim {
			a.awaitProgress(t)
		}
		a.finish()
	}
	survivors := cluster.Without(peers, victim)
	keepers := c.AwaitCopies(survivors[0], "audit", 3)
	for _, p := range survivors {
		checkAudit(t, p, auditors)
	}

	backup := filepath.Join(t.TempDir(), "audit.backup")
	if listing := keepers[0].Output(nil, "backup", backup); !strings.Contains(listing, "audit") {
		t.Fatalf("the backup lists %q", listing)
	}
	empty := cluster.New(t)
	restored := empty.Add()
	restored.Output(nil, "restore", backup, "--data", restored.Data)
	restored.Start()
	checkAudit(t, restored, auditors)
	restored.Output(nil, "sub", "**", "--no-follow") // Fails unless the read is complete.
	newcomers := empty.Start(2)
	empty.AwaitCopies(newcomers[0], "audit", 3)
	restored.Kill()
	checkAudit(t, newcomers[1], auditors)
	call(t, newcomers[1], http.StatusConflict, http.MethodDelete, "/v1/topics/audit/messages", "")
}
