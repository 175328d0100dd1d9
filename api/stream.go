package api

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"
)

// stream sends a request whose answer is long, and fails if the peer falls silent.
func (c *Client) stream(ctx context.Context, peer *endpoint, r request) (*watchedBody, http.Header, error) {
	body := &watchedBody{peer: peer, patience: answerTimeout + r.patience}
	body.ctx, body.cancel = c.bound(ctx)
	body.silence = time.AfterFunc(body.patience, func() { body.cancel(peer.silent()) })
	defer body.silence.Stop()
	resp, err := c.send(body.ctx, peer, r)
	if err != nil {
		body.cancel(nil)
		return nil, nil, err
	}
	body.ReadCloser = resp.Body
	return body, resp.Header, nil
}

// watchedBody times only the waits for the peer, so a slow caller is safe.
type watchedBody struct {
	io.ReadCloser
	peer     *endpoint
	patience time.Duration
	silence  *time.Timer
	ctx      context.Context
	cancel   context.CancelCauseFunc
}

func (b *watchedBody) Read(p []byte) (int, error) {
	b.silence.Reset(b.patience)
	n, err := b.ReadCloser.Read(p)
	b.silence.Stop()
	if err != nil && !errors.Is(err, io.EOF) {
		err = b.peer.broken(b.ctx, err)
	}
	return n, err
}

func (b *watchedBody) Close() error {
	defer b.cancel(ErrClosed)
	return b.ReadCloser.Close()
}
