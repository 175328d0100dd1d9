package e2e

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/peerd-net/peerd/api"
	"github.com/peerd-net/peerd/test/cluster"
)

// The limits as docs/guarantees.md states them.
const (
	maxConnections = 4096
	maxReaders     = 2048
	maxHeaderBytes = 64 << 10
)

func TestOversizeRequestsAreRefusedUnread(t *testing.T) {
	t.Parallel()
	p := cluster.New(t).Start(1)[0]
	const post = "POST /v1/topics/chat/messages?split=lines HTTP/1.1\r\nHost: localhost\r\n"
	// None of these requests is ever finished, so an answer shows that the peer
	// did not wait to take it all in.
	for name, c := range map[string]struct {
		start  string
		status int
	}{
		"declared body": {post + "Content-Length: 1000000000000\r\n\r\n", http.StatusRequestEntityTooLarge},
		"chunked body":  {post + "Transfer-Encoding: chunked\r\n\r\nffffffff\r\n" + strings.Repeat("line...\n", api.MaxRequestBytes/8+1000), http.StatusRequestEntityTooLarge},
		"headers":       {post + "Filler: " + strings.Repeat("x", 2*maxHeaderBytes), http.StatusRequestHeaderFieldsTooLarge},
	} {
		if status := statusOf(t, dial(t, p), c.start); status != c.status {
			t.Errorf("%s: status %d, want %d", name, status, c.status)
		}
	}
	if _, err := p.TryRead(t.Context(), "chat", ""); !errors.Is(err, api.CodeNotFound) {
		t.Errorf("after the refusals a read gave %v, want not_found", err)
	}
}

func TestReadersAndConnectionsPastTheLimitAreRefused(t *testing.T) {
	t.Parallel()
	p := cluster.New(t).Start(1)[0]
	p.Publish("chat", "hello")
	const follow = "GET /v1/topics/chat/messages?follow=true HTTP/1.1\r\nHost: localhost\r\n\r\n"
	const probe = "GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"
	var open []net.Conn
	admit := func(request string) bool {
		open = append(open, dial(t, p))
		status := statusOf(t, open[len(open)-1], request)
		if status != http.StatusOK && status != http.StatusTooManyRequests {
			t.Fatalf("connection %d got status %d", len(open), status)
		}
		return status == http.StatusOK
	}

	for len(open) <= maxReaders && admit(follow) {
	}
	if len(open) != maxReaders+1 || admit(follow) {
		t.Fatalf("the refusals do not begin after %d readers; %d were tried", maxReaders, len(open))
	}
	p.Publish("chat", "publishing still works")

	// The harness has a connection or two of its own, and refused ones may be closed.
	const slack = 4
	for len(open) < maxConnections+slack && admit(probe) {
	}
	if len(open) < maxConnections-slack || admit(probe) {
		t.Fatalf("the refusals do not begin after %d connections; %d were tried", maxConnections, len(open))
	}

	for _, conn := range open {
		conn.Close()
	}
	cluster.Await(t, "room for a reader", func(ctx context.Context) error {
		_, err := p.TryRead(ctx, "chat", "")
		return err
	})
}

func dial(t *testing.T, p *cluster.Peer) net.Conn {
	t.Helper()
	conn, err := p.Dial(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return conn
}

// statusOf sends raw text and returns the status of the answer.
func statusOf(t *testing.T, conn net.Conn, request string) int {
	t.Helper()
	// Shorter than the peer's patience with a slow sender.
	_ = conn.SetDeadline(time.Now().Add(10 * time.Second))
	go io.WriteString(conn, request) //nolint:errcheck // A refusal may cut it short.
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		t.Fatalf("no answer to %.60q: %v", request, err)
	}
	return response.StatusCode
}
