package store

import (
	"fmt"
	"math"
	"slices"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/peerd-net/peerd/internal/feed"
	"github.com/peerd-net/peerd/internal/store/kv"
	"github.com/peerd-net/peerd/internal/wire"
)

// feedState is all that is kept in memory of a feed. Once in the table it is immutable.
type feedState struct {
	feed.Holding
	batchBytes int64
	// oldest is no later than the storage of the first batch held. It saves
	// Expire a seek, and is not stored.
	oldest instant
}

const unknownAge = instant(math.MinInt64)

func (f *feedState) entry() kv.Entry {
	return kv.Entry{Key: holdingKey(f.ID), Value: wire.Marshal(&wire.StoredHolding{Holding: f.Proto(), BatchBytes: f.batchBytes})}
}

func parseFeedState(value []byte) (*feedState, error) {
	var stored wire.StoredHolding
	if err := proto.Unmarshal(value, &stored); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	holding, err := feed.HoldingFromProto(stored.Holding)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return &feedState{Holding: holding, batchBytes: stored.BatchBytes, oldest: unknownAge}, nil
}

// feedTable has the committed state of every feed.
type feedTable struct {
	mu      sync.RWMutex
	byID    map[feed.ID]*feedState
	byTopic map[string][]feed.ID
	bytes   int64
}

func (t *feedTable) get(id feed.ID) *feedState {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.byID[id]
}

func (t *feedTable) put(states ...*feedState) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byID == nil {
		t.byID, t.byTopic = map[feed.ID]*feedState{}, map[string][]feed.ID{}
	}
	for _, state := range states {
		if old := t.byID[state.ID]; old != nil {
			t.bytes -= old.batchBytes
		} else {
			t.byTopic[state.Topic] = append(t.byTopic[state.Topic], state.ID)
		}
		t.byID[state.ID] = state
		t.bytes += state.batchBytes
	}
}

// all is sorted by id, like the keys.
func (t *feedTable) all() []*feedState {
	t.mu.RLock()
	states := make([]*feedState, 0, len(t.byID))
	for _, state := range t.byID {
		states = append(states, state)
	}
	t.mu.RUnlock()
	slices.SortFunc(states, func(a, b *feedState) int { return a.ID.Compare(b.ID) })
	return states
}

// withData returns the feeds of a topic of which something is held.
func (t *feedTable) withData(topic string) (states []*feedState) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for _, id := range t.byTopic[topic] {
		if state := t.byID[id]; len(state.Held) > 0 {
			states = append(states, state)
		}
	}
	return states
}

func (t *feedTable) storedBytes() int64 {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.bytes
}

// Holdings returns a snapshot of every known feed. The holdings must not be changed.
func (s *Store) Holdings() []*feed.Holding { return holdingsOf(s.feeds.all()) }

// Holding returns a snapshot of one feed, or nil if it is unknown.
func (s *Store) Holding(id feed.ID) *feed.Holding {
	if state := s.feeds.get(id); state != nil {
		return &state.Holding
	}
	return nil
}

func holdingsOf(states []*feedState) []*feed.Holding {
	holdings := make([]*feed.Holding, len(states))
	for i, state := range states {
		holdings[i] = &state.Holding
	}
	return holdings
}

// publish makes committed states visible.
func (s *Store) publish(states []*feedState) {
	s.feeds.put(states...)
	if s.onChange != nil && len(states) > 0 {
		s.onChange(holdingsOf(states))
	}
}
