package overlay

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"golang.org/x/time/rate"
	"google.golang.org/protobuf/proto"

	"github.com/peerd-net/peerd/internal/wire"
)

const (
	// MaxResponseBytes is the largest response that Call accepts.
	MaxResponseBytes = 16 << 20

	callTimeout    = 30 * time.Second
	refusalWait    = 5 * time.Second
	maxStatusBytes = 4 << 10
	// For each peer and protocol. Callers queue at half of what servers allow,
	// so only a misbehaving peer is refused.
	maxCallsServed = 64
	maxCallsMade   = maxCallsServed / 2
	callsPerSecond = 2000
)

var errTooManyCalls = errors.New("too many calls at once")

// RemoteError is the error that another peer's handler returned.
type RemoteError struct{ Reason string }

func (e *RemoteError) Error() string { return e.Reason }

// callLimits holds one link's limits, by protocol.
type callLimits struct {
	mu         sync.Mutex
	byProtocol map[protocol.ID]*callLimit
}

type callLimit struct {
	made, served chan struct{}
	pace         *rate.Limiter
}

func (c *callLimits) of(id protocol.ID) *callLimit {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byProtocol == nil {
		c.byProtocol = map[protocol.ID]*callLimit{}
	}
	if c.byProtocol[id] == nil {
		c.byProtocol[id] = &callLimit{
			made:   make(chan struct{}, maxCallsMade),
			served: make(chan struct{}, maxCallsServed),
			pace:   rate.NewLimiter(callsPerSecond, callsPerSecond),
		}
	}
	return c.byProtocol[id]
}

// Call sends one request to a protocol registered with Serve, and waits for
// the response until ctx ends, or for 30 s at most.
func (o *Overlay) Call(ctx context.Context, to peer.ID, id protocol.ID, request, response proto.Message) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	l, err := o.connect(ctx, to)
	if err != nil {
		return err
	}
	if err := l.call(ctx, id, request, response); err != nil {
		if ctx.Err() != nil {
			err = ctx.Err()
		}
		return fmt.Errorf("call %s on peer %s: %w", id, to, err)
	}
	return nil
}

func (l *link) call(ctx context.Context, id protocol.ID, request, response proto.Message) error {
	slots := l.calls.of(id).made
	select {
	case slots <- struct{}{}:
		defer func() { <-slots }()
	case <-ctx.Done():
		return ctx.Err()
	}
	l.touch()
	s, err := openStream(ctx, l.conn, id)
	if err != nil {
		return err
	}
	defer s.Reset() // Also tells the handler, if it is still at work.
	defer context.AfterFunc(ctx, func() { s.Reset() })()

	if err := wire.Write(s, request); err != nil {
		return err
	}
	reader := bufio.NewReader(s)
	var status wire.OverlayCallStatus
	if err := wire.Read(reader, &status, maxStatusBytes); err != nil {
		return err
	}
	if status.Failed {
		return &RemoteError{Reason: status.Reason}
	}
	return wire.Read(reader, response, MaxResponseBytes)
}

// message is a pointer to the protobuf message M.
type message[M any] interface {
	*M
	proto.Message
}

// Serve answers calls to a protocol. Requests over maxBytes are refused unread.
// The handler's context ends when the caller gives up, after 30 s, or at
// shutdown; its error reaches the caller as a RemoteError.
func Serve[Req, Resp any, ReqPtr message[Req], RespPtr message[Resp]](
	o *Overlay, id protocol.ID, maxBytes int, handle func(ctx context.Context, from peer.ID, request *Req) (*Resp, error),
) {
	o.Handle(id, func(s network.Stream) {
		defer s.Close()
		ctx, cancel := context.WithTimeout(o.ctx, callTimeout)
		defer cancel()
		_ = s.SetDeadline(time.Now().Add(callTimeout))

		limit := sessionOf(s.Conn()).link.calls.of(id)
		select {
		case limit.served <- struct{}{}:
			defer func() { <-limit.served }()
		default:
			o.metrics.refusals.WithLabelValues("too_many_calls").Inc()
			refuse(s, errTooManyCalls)
			return
		}
		request := new(Req)
		err := limit.pace.Wait(ctx)
		if err == nil {
			err = wire.Read(bufio.NewReader(s), ReqPtr(request), maxBytes)
		}
		if err != nil {
			refuse(s, err)
			return
		}
		o.tasks.start(func() { // The caller says no more, so this ends when the stream does.
			_, _ = s.Read(make([]byte, 1))
			cancel()
		})
		response, err := handle(ctx, s.Conn().RemotePeer(), request)
		respond(s, RespPtr(response), err)
	})
}

// refuse answers a request that was not read. Discarding the rest of it lets
// the caller finish writing and see the reason.
func refuse(s network.Stream, reason error) {
	defer s.Reset()
	_ = s.SetDeadline(time.Now().Add(refusalWait))
	respond(s, nil, fmt.Errorf("request refused: %w", reason))
	_, _ = io.CopyN(io.Discard, s, MaxResponseBytes)
}

func respond(s network.Stream, response proto.Message, failure error) {
	status := new(wire.OverlayCallStatus)
	if failure != nil {
		reason := failure.Error()
		status.Failed, status.Reason = true, strings.ToValidUTF8(reason[:min(len(reason), maxStatusBytes/2)], "")
	}
	w := bufio.NewWriter(s)
	err := wire.Write(w, status)
	if err == nil && failure == nil {
		err = wire.Write(w, response)
	}
	if err != nil || w.Flush() != nil {
		s.Reset()
	}
}
