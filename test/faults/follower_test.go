//go:build system && linux

package faults

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/peerd-net/peerd/api"
	"github.com/peerd-net/peerd/test/cluster"
	"github.com/peerd-net/peerd/test/faults/history"
)

// follower reads a pattern for the whole run, moving from peer to peer with its
// cursor: when a peer fails, after a while, or after a number of messages.
type follower struct {
	workload *workload
	pattern  string
	cursor   string

	mu     sync.Mutex
	record history.Reader
	// rejection is set if a peer did not accept a cursor that another gave.
	rejection error
}

// patientStay outlasts a read's wait for missing messages. That wait starts anew
// with each read, so a follower that always left sooner would never see a gap.
const patientStay = 6 * time.Second

func (w *workload) follow(machines []*machine, pattern string, topics []string) {
	f := &follower{workload: w, pattern: pattern, record: history.Reader{Name: "the follower of " + pattern, Topics: topics}}
	w.followers = append(w.followers, f)
	random := rand.New(rand.NewPCG(^w.seed, uint64(len(w.followers))))
	w.following.Go(func() {
		for sleep(w.following.ctx, 20*time.Millisecond) {
			options := pick(random, []string{"follow=true", "follow=true", fmt.Sprintf("follow=true&limit=%d", 1+random.IntN(1000)), ""})
			stay := time.Duration(500+random.IntN(2500)) * time.Millisecond
			if random.IntN(6) == 0 || w.publishers.ctx.Err() != nil {
				stay = patientStay
			}
			f.visit(pick(random, machines), options, stay)
		}
	})
}

// visit reads from one peer until the stay is over or the read ends.
func (f *follower) visit(m *machine, options string, stay time.Duration) {
	ctx, cancel := context.WithTimeout(f.workload.following.ctx, stay)
	defer cancel()
	if f.cursor != "" {
		options += "&cursor=" + f.cursor
	}
	connection, cursor, err := f.workload.read(ctx, m, f.pattern, options)
	if cursor != "" {
		f.cursor = cursor
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(connection.Events) > 0 {
		f.record.Connections = append(f.record.Connections, connection)
	}
	if errors.Is(err, api.CodeBadCursor) || errors.Is(err, api.CodeInvalid) {
		f.rejection = err
	}
}

func (f *follower) snapshot() history.Reader {
	f.mu.Lock()
	defer f.mu.Unlock()
	record := f.record
	record.Connections = slices.Clone(record.Connections)
	return record
}

var errIncomplete = errors.New("the read ended as incomplete")

// read records one read request until it ends, and returns its last cursor.
func (w *workload) read(ctx context.Context, m *machine, pattern, options string) (connection history.Connection, cursor string, err error) {
	connection.Place = *m.place.Load()
	stream, err := m.TryOpen(ctx, pattern, options)
	if err != nil {
		return connection, "", err
	}
	defer stream.Close()
	if connection.Place != *m.place.Load() {
		connection.Place = history.Place{}
	}
	for {
		event, err := stream.TryNext()
		if err != nil {
			return connection, stream.Cursor, err
		}
		connection.Events = append(connection.Events, recorded(event, w.now())...)
		if event.Event == "end" {
			if !event.Complete {
				err = errIncomplete
			}
			return connection, stream.Cursor, err
		}
	}
}

func recorded(event cluster.Event, at time.Duration) (events []history.Event) {
	switch event.Event {
	case "message":
		events = append(events, history.Event{Kind: history.Message, At: at, Topic: event.Topic, ID: event.ID, Value: event.Payload(), Late: event.Late})
	case "gap":
		events = append(events, history.Event{Kind: history.Gap, At: at, Topic: event.Topic, ID: event.First, LastID: event.Last})
	}
	if event.Cursor != "" {
		events = append(events, history.Event{Kind: history.Cursor, At: at})
	}
	return events
}
