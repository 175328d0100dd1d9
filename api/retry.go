package api

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"
)

const (
	firstBackoff = 50 * time.Millisecond
	maxBackoff   = time.Second
)

// passing reports whether the same call might succeed later or on another peer.
func passing(err error) bool {
	return errors.Is(err, ErrUnreachable) || errors.Is(err, CodeOverloaded) ||
		errors.Is(err, CodeUnavailable) || errors.Is(err, CodeDraining)
}

// backoff paces the retries of one call. Its zero value is ready.
type backoff struct {
	since   time.Time
	delay   time.Duration
	forever bool
}

// wait sleeps before the next try after err, or returns the error to give up with.
func (b *backoff) wait(ctx context.Context, c *Client, err error) error {
	if b.since.IsZero() {
		b.since = time.Now()
	}
	// A draining peer stays so until its operator acts.
	hopeless := !passing(err) || errors.Is(err, CodeDraining) || !c.reached.Load()
	if hopeless || c.cfg.RetryFor < 0 || !b.forever && time.Since(b.since) >= c.cfg.RetryFor {
		return err
	}
	if c.cfg.OnRetry != nil {
		c.cfg.OnRetry(err)
	}
	b.delay = min(max(2*b.delay, firstBackoff), maxBackoff)
	select {
	case <-time.After(b.delay/2 + rand.N(b.delay/2)):
		return nil
	case <-ctx.Done():
		return fmt.Errorf("%w; before that: %w", context.Cause(ctx), err)
	case <-c.life.Done():
		return ErrClosed
	}
}

// anyPeer calls try on one peer after another, for as long as it fails in a
// passing way and pace allows.
func (c *Client) anyPeer(ctx context.Context, pace *backoff, try func(*endpoint) error) error {
	for {
		var failure error
		first := int(c.preferred.Load())
		for i := range c.peers {
			index := (first + i) % len(c.peers)
			err := try(c.peers[index])
			if !passing(err) || errors.Is(err, ErrUnknownOutcome) {
				if i > 0 {
					c.preferred.Store(int32(index))
				}
				return err
			}
			if failure == nil || !errors.Is(err, CodeDraining) {
				failure = err
			}
		}
		if err := pace.wait(ctx, c, failure); err != nil {
			return err
		}
	}
}

// onePeer calls try until it no longer fails in a passing way, or time is up.
func (c *Client) onePeer(ctx context.Context, try func() error) error {
	var pace backoff
	for {
		err := try()
		if err == nil {
			return nil
		}
		if err := pace.wait(ctx, c, err); err != nil {
			return err
		}
	}
}
