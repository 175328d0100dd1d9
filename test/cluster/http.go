package cluster

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"

	"github.com/peerd-net/peerd/api"
)

// The requests here are plain HTTP and are never retried, unlike those of the
// api package's client, so that a test sees exactly what a peer answered.

func (p *Peer) newClient() *http.Client {
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) { return p.Dial(ctx) }
	return &http.Client{Transport: &http.Transport{DialContext: dial, MaxIdleConnsPerHost: 16}}
}

// Dial opens a connection to the peer's API.
func (p *Peer) Dial(ctx context.Context) (conn net.Conn, err error) {
	err = on(p.Host, func() error {
		conn, err = new(net.Dialer).DialContext(ctx, "tcp", p.API)
		return err
	})
	return conn, err
}

// URL returns the address of a path of the peer's API.
func (p *Peer) URL(path string) string { return "http://" + p.API + path }

// Do sends a request, with headers given as name and value in turn. A status
// of 400 or more comes back as an error that wraps an [api.Problem].
func (p *Peer) Do(ctx context.Context, method, path string, body io.Reader, headers ...string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, p.URL(path), body)
	if err != nil {
		return nil, err
	}
	if p.Token != "" {
		request.Header.Set("Authorization", "Bearer "+p.Token)
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := p.client.Do(request)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", p, err)
	}
	if response.StatusCode < http.StatusBadRequest {
		return response, nil
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body) // The status is enough to go on.
	var problem api.Problem
	if json.Unmarshal(text, &problem) != nil {
		problem.Detail = string(text)
	}
	problem.Status = response.StatusCode
	return nil, fmt.Errorf("%s: %s %.100s: %d: %w", p, method, path, problem.Status, &problem)
}

// TryCall sends a request as [Peer.Do] does, and decodes the JSON answer into
// a value unless that is nil.
func (p *Peer) TryCall(ctx context.Context, method, path string, body io.Reader, into any, headers ...string) (status int, err error) {
	response, err := p.Do(ctx, method, path, body, headers...)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err == nil && into != nil {
		err = json.Unmarshal(answer, into)
	}
	return response.StatusCode, err
}

// TryGet fetches a path, and decodes it into a value unless that is nil.
func (p *Peer) TryGet(ctx context.Context, path string, into any) error {
	_, err := p.TryCall(ctx, http.MethodGet, path, nil, into)
	return err
}

// Get fetches a JSON document, such as an [api.Status] from /v1/status.
func Get[T any](p *Peer, path string) T {
	p.t.Helper()
	var value T
	p.must(func(ctx context.Context) error { return p.TryGet(ctx, path, &value) })
	return value
}

// Configure changes a topic's settings, given as JSON.
func (p *Peer) Configure(topic, settings string) {
	p.t.Helper()
	p.must(func(ctx context.Context) error {
		_, err := p.TryCall(ctx, http.MethodPut, "/v1/topics/"+topic, strings.NewReader(settings), nil)
		return err
	})
}

// TryPublish publishes a body, with options such as "split=lines&copies=2".
func (p *Peer) TryPublish(ctx context.Context, topic, options string, body []byte, headers ...string) (api.Receipt, error) {
	var receipt api.Receipt
	status, err := p.TryCall(ctx, http.MethodPost, messagesPath(topic, options), bytes.NewReader(body), &receipt, headers...)
	receipt.Replicated = status == http.StatusCreated
	return receipt, err
}

// Publish publishes lines as one message each, and requires 201 or 202.
func (p *Peer) Publish(topic string, lines ...string) (receipt api.Receipt) {
	p.t.Helper()
	p.must(func(ctx context.Context) (err error) {
		receipt, err = p.TryPublish(ctx, topic, "split=lines&timeout=20s", []byte(strings.Join(lines, "\n")+"\n"))
		return err
	})
	return receipt
}

// PublishReplicated is [Peer.Publish], but requires 201.
func (p *Peer) PublishReplicated(topic string, lines ...string) {
	p.t.Helper()
	if receipt := p.Publish(topic, lines...); !receipt.Replicated {
		p.t.Fatalf("%s answered a publish with 202, want 201: %+v", p, receipt)
	}
}

func messagesPath(topic, options string) string {
	return "/v1/topics/" + topic + "/messages?" + options
}

func (p *Peer) must(f func(context.Context) error) {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	if err := f(ctx); err != nil {
		p.t.Fatal(err)
	}
}
