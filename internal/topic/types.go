// Package topic publishes to topics and reads them: group commit, the causal
// merge, and named consumers.
package topic

import (
	"time"

	"github.com/peerd-net/peerd/internal/feed"
)

// Publish is one request: its messages are stored together or not at all.
type Publish struct {
	Topic    string
	Messages []feed.Message
	// Copies is the number of synced copies to wait for, on any peers. Zero
	// waits for keepers numbering a majority of the topic's replicas.
	Copies int
	// Timeout is the longest wait for copies; zero means DefaultTimeout.
	Timeout time.Duration
	// Key makes a retry return the first answer; it may be empty.
	Key string
	// Done is called once, from any goroutine, and must not block. The payloads
	// must stay untouched until then. After an error nothing was stored.
	Done func(Receipt, error)
}

// DefaultTimeout is how long a publish waits for copies unless told otherwise.
const DefaultTimeout = 5 * time.Second

// Receipt says how a stored request fared.
type Receipt struct {
	// Feed and First make the id of the first message.
	Feed  feed.ID
	First uint64
	Count int
	// Copies counts the peers that synced it, KeeperCopies the keepers among them.
	Copies, KeeperCopies int
	// Met reports that the wanted copies exist.
	Met bool
	// Duplicate reports that the key had been used before.
	Duplicate bool
}

// StartKind is a way to say where a read without a cursor begins.
type StartKind int

// The places where a read can begin.
const (
	StartAll  StartKind = iota // the first message still kept
	StartNew                   // after what exists now
	StartLast                  // each topic's latest message
	StartTime                  // Start.Time
)

// Start is the `since` of a read.
type Start struct {
	Kind StartKind
	Time time.Time
}

// Query describes a read.
type Query struct {
	// Pattern is a normalised topic or pattern.
	Pattern string
	Since   Start
	// Cursor overrides Since and the position of Consumer.
	Cursor   string
	Consumer string
	Follow   bool
	// Limit ends the read after so many messages; zero means no limit.
	Limit int
	// CursorPerMessage delivers messages one at a time, each with the cursor
	// that covers it, for as long as cursors are small.
	CursorPerMessage bool
}

// Delivery is the messages First to Last of a batch.
type Delivery struct {
	Batch       *feed.Batch
	First, Last uint64
	// From is the publisher's peer id.
	From string
	// Late marks messages that an earlier gap had given up on.
	Late bool
	// Cursor covers the delivery; it is set only under Query.CursorPerMessage.
	Cursor string
}

// Gap names messages that cannot be delivered.
type Gap struct {
	Topic       string
	Feed        feed.ID
	First, Last uint64
	Reason      feed.GapReason
}

// Sink receives a read's events, all from the goroutine that called Read. It may
// buffer until Flush, and may block. An error ends the read.
type Sink interface {
	Open(cursor string) error
	Deliver(Delivery) error
	Gap(Gap) error
	Cursor(cursor string) error
	Keepalive() error
	End(cursor string, complete bool) error
	Flush() error
}
