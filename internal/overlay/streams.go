package overlay

import (
	"context"
	"fmt"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/multiformats/go-multistream"
)

// Handle serves a protocol. Each stream gets its own goroutine, and the
// handler must close or reset it. All streams are reset at shutdown.
func (o *Overlay) Handle(id protocol.ID, handler func(network.Stream)) {
	o.host.SetStreamHandler(id, handler)
}

// NewStream opens a stream, first dialing the peer if need be, directly or
// through a relay. ctx governs only the opening.
func (o *Overlay) NewStream(ctx context.Context, to peer.ID, id protocol.ID) (network.Stream, error) {
	l, err := o.connect(ctx, to)
	if err != nil {
		return nil, err
	}
	l.touch()
	return openStream(ctx, l.conn, id)
}

func openStream(ctx context.Context, conn network.Conn, id protocol.ID) (network.Stream, error) {
	ctx, cancel := context.WithTimeout(ctx, negotiationTimeout)
	defer cancel()
	s, err := conn.NewStream(ctx)
	if err != nil {
		return nil, fmt.Errorf("open a stream to peer %s: %w", conn.RemotePeer(), err)
	}
	keep := context.AfterFunc(ctx, func() { s.Reset() })
	if err = s.SetProtocol(id); err == nil {
		err = multistream.SelectProtoOrFail(id, s)
	}
	if !keep() {
		err = ctx.Err()
	}
	if err != nil {
		s.Reset()
		return nil, fmt.Errorf("open %s to peer %s: %w", id, conn.RemotePeer(), err)
	}
	return s, nil
}

// acceptStream hands an incoming stream to its handler, but not before its
// connection is a link, so that handlers only meet known peers.
func (o *Overlay) acceptStream(s network.Stream) {
	_ = s.SetDeadline(time.Now().Add(negotiationTimeout))
	id, handle, err := o.host.Mux().Negotiate(s)
	if err != nil || s.SetDeadline(time.Time{}) != nil {
		s.Reset()
		return
	}
	if id != linkProtocol {
		session := sessionOf(s.Conn())
		if !session.await(session.linked) || id == gossipProtocol && !session.await(session.link.gossipOpen) {
			s.Reset()
			return
		}
		session.link.touch()
	}
	_ = handle(id, s) // The host's wrapper always returns nil.
}

// await reports whether l opened before the session closed.
func (s *session) await(l latch) bool {
	select {
	case <-l.done:
		return true
	case <-s.closed.done:
		return false
	}
}
