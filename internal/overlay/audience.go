package overlay

import (
	"slices"
	"sync"
	"time"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	pb "github.com/libp2p/go-libp2p-pubsub/pb"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
)

// audience watches gossipsub from inside, as its subscription filter and
// tracer. It knows who subscribes to what without a trip through gossipsub's
// loop, caps each peer's subscriptions, and counts what would be lost silently.
type audience struct {
	metrics *metrics

	mu        sync.RWMutex
	streams   map[peer.ID]bool
	channels  map[peer.ID]map[channel]bool
	listeners map[channel]int
}

func newAudience(m *metrics) *audience {
	return &audience{
		metrics:   m,
		streams:   map[peer.ID]bool{},
		channels:  map[peer.ID]map[channel]bool{},
		listeners: map[channel]int{},
	}
}

func (a *audience) listensTo(name channel) bool {
	a.mu.RLock()
	defer a.mu.RUnlock()
	return a.listeners[name] > 0
}

func (a *audience) hasStream(id peer.ID) bool {
	a.mu.RLock()
	defer a.mu.RUnlock()
	return a.streams[id]
}

// keepOnly drops subscriptions that arrived after their peer had gone.
func (a *audience) keepOnly(linked func(peer.ID) bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for id := range a.channels {
		if !linked(id) {
			a.forgetLocked(id)
		}
	}
}

func (a *audience) forgetLocked(id peer.ID) {
	for name := range a.channels[id] {
		a.unsubscribeLocked(id, name)
	}
	delete(a.channels, id)
}

func (a *audience) unsubscribeLocked(id peer.ID, name channel) {
	delete(a.channels[id], name)
	if a.listeners[name]--; a.listeners[name] == 0 {
		delete(a.listeners, name)
	}
}

func (a *audience) CanSubscribe(name channel) bool { return len(name) == channelBytes }

func (a *audience) FilterIncomingSubscriptions(from peer.ID, changes []*pb.RPC_SubOpts) ([]*pb.RPC_SubOpts, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.channels[from] == nil {
		a.channels[from] = map[channel]bool{}
	}
	theirs := a.channels[from]
	return slices.DeleteFunc(changes, func(change *pb.RPC_SubOpts) (refuse bool) {
		switch name := change.GetTopicid(); {
		case change.GetSubscribe() == theirs[name]:
		case !change.GetSubscribe():
			a.unsubscribeLocked(from, name)
		case !a.CanSubscribe(name) || len(theirs) >= 2*MaxGossipTopics: // Twice, as leaving may lag.
			return true
		default:
			theirs[name] = true
			a.listeners[name]++
		}
		return false
	}), nil
}

func (a *audience) OnNewOutboundStream(id peer.ID, _ protocol.ID) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.streams[id] = true
}

func (a *audience) OnClosedOutboundStream(id peer.ID) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.streams, id)
	a.forgetLocked(id)
}

func (a *audience) SendRPCCompleted(rpc *pubsub.RPC, _ peer.ID, _ time.Duration) {
	a.metrics.gossipSent.Add(float64(len(rpc.Publish)))
}

func (a *audience) DropRPC(rpc *pubsub.RPC, _ peer.ID) {
	a.metrics.gossipDropped.WithLabelValues(dropPeerQueue).Add(float64(len(rpc.Publish)))
}

func (a *audience) DuplicateMessage(*pubsub.Message) { a.metrics.gossipDuplicates.Inc() }

func (a *audience) RejectMessage(_ *pubsub.Message, reason string) {
	switch reason {
	case pubsub.RejectValidationIgnored: // It arrived just after we left.
	case pubsub.RejectValidationQueueFull, pubsub.RejectValidationThrottled:
		a.metrics.gossipDropped.WithLabelValues(dropValidation).Inc()
	default:
		a.metrics.gossipDropped.WithLabelValues(dropInvalid).Inc()
	}
}

func (*audience) Join(string)                          {}
func (*audience) Leave(string)                         {}
func (*audience) Graft(peer.ID, string)                {}
func (*audience) Prune(peer.ID, string)                {}
func (*audience) ValidateMessage(*pubsub.Message)      {}
func (*audience) DeliverMessage(*pubsub.Message)       {}
func (*audience) ThrottlePeer(peer.ID)                 {}
func (*audience) RecvRPC(*pubsub.RPC)                  {}
func (*audience) SendRPC(*pubsub.RPC, peer.ID)         {}
func (*audience) UndeliverableMessage(*pubsub.Message) {}
