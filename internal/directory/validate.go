package directory

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peerd-net/peerd/internal/feed"
	"github.com/peerd-net/peerd/internal/name"
	"github.com/peerd-net/peerd/internal/wire"
)

const (
	// MaxTopics is the most topics that may exist, internal ones aside.
	MaxTopics = 100_000
	// MaxPatterns is the most patterns that may have settings.
	MaxPatterns = 1_000
	// MaxConsumers is the most consumers that may be defined.
	MaxConsumers = 10_000
	// MaxReplicas is the most replicas that a topic may ask for.
	MaxReplicas = 9

	// maxEditedBytes limits a record that a purge or a definition produces. It
	// holds the floors of about 80,000 feeds.
	maxEditedBytes = 2 << 20
	// maxRecordBytes is higher, so that concurrent edits still merge.
	maxRecordBytes = 8 << 20

	maxTags     = 64
	maxTagBytes = 255
	// maxCounter is out of honest reach, and far from overflowing.
	maxCounter = math.MaxInt64

	consumerPrefix = "@"
)

var (
	// ErrTooManyTopics refuses a topic, pattern or consumer beyond its limit.
	ErrTooManyTopics = errors.New("the directory is full")
	// ErrUnknown refuses a change to a topic or consumer that does not exist.
	ErrUnknown = errors.New("does not exist")
	// ErrInvalid refuses an edit or a received record that breaks the format or its limits.
	ErrInvalid = errors.New("invalid directory record")
)

// validate checks everything that merge and the readers of a record rely on.
func validate(r *record) error {
	for _, check := range []func(*record) error{checkKind, checkMembers, checkSettings, checkFloors} {
		if err := check(r); err != nil {
			return fmt.Errorf("%w for %.300q: %w", ErrInvalid, r.Key, err)
		}
	}
	return nil
}

func checkKind(r *record) error {
	hasMembership := len(r.Members) > 0 || r.Horizon > 0
	hasDefinition := r.ConsumerPattern != "" || r.ConsumerStart != ""
	consumer, isConsumer := strings.CutPrefix(r.Key, consumerPrefix)
	switch {
	case r.Epoch > maxCounter || r.Horizon > maxCounter:
		return errors.New("a counter is out of range")
	case hasDefinition != (isConsumer && r.Exists):
		return errors.New("a definition belongs to an existing consumer, and only there")
	case isConsumer:
		if hasMembership || len(r.Settings) > 0 || len(r.Floors) > 0 {
			return errors.New("a consumer has no members, settings or floors")
		}
		if !utf8.ValidString(r.ConsumerStart) {
			return errors.New("the consumer's start is not UTF-8")
		}
		if r.Exists {
			if err := checkNormal(r.ConsumerPattern, name.Pattern); err != nil {
				return err
			}
		}
		return checkNormal(consumer, name.Consumer)
	case name.IsPattern(r.Key):
		if r.Exists || r.Epoch > 0 || hasMembership || len(r.Floors) > 0 {
			return errors.New("a pattern has only settings; name one topic")
		}
		return checkNormal(r.Key, name.Pattern)
	case hasMembership && !r.Exists:
		return errors.New("only an existing topic has members")
	}
	return name.CheckTopic(r.Key)
}

func checkNormal(s string, parse func(string) (string, error)) error {
	normal, err := parse(s)
	if err == nil && normal != s {
		return errors.New("a name is not in Unicode normal form C")
	}
	return err
}

func checkMembers(r *record) error {
	for _, member := range r.Members {
		if _, err := peer.IDFromBytes(member.Peer); err != nil {
			return fmt.Errorf("a member's id: %w", err)
		}
		if member.State < wire.DirectoryMember_STATE_HOLDING || member.State > wire.DirectoryMember_STATE_GONE {
			return fmt.Errorf("member state %d is unknown", member.State)
		}
		if member.Counter <= r.Horizon || member.Counter > maxCounter {
			return errors.New("a member's counter is out of range")
		}
	}
	return checkOrder("members", r.Members, byPeer)
}

func checkSettings(r *record) error {
	for _, setting := range r.Settings {
		switch field := setting.Field; {
		case field < wire.DirectorySetting_FIELD_REPLICAS || field > wire.DirectorySetting_FIELD_PROTECTED:
			return fmt.Errorf("setting %d is unknown", field)
		case setting.Counter == 0 || setting.Counter > maxCounter:
			return errors.New("a setting's counter is out of range")
		case field == wire.DirectorySetting_FIELD_REPLICAS && !setting.Cleared && (setting.Number < 1 || setting.Number > MaxReplicas):
			return fmt.Errorf("replicas must be from 1 to %d", MaxReplicas)
		case setting.Number < 0:
			return errors.New("max_age and max_bytes must not be negative")
		case len(setting.Tags) > maxTags || slices.ContainsFunc(setting.Tags, isBadTag):
			return fmt.Errorf("keep_on takes at most %d tags, each of 1 to %d bytes of UTF-8", maxTags, maxTagBytes)
		}
		if _, err := peer.IDFromBytes(setting.Author); err != nil {
			return fmt.Errorf("a setting's author: %w", err)
		}
	}
	return checkOrder("settings", r.Settings, byField)
}

func isBadTag(tag string) bool { return tag == "" || len(tag) > maxTagBytes || !utf8.ValidString(tag) }

func checkFloors(r *record) error {
	for _, floor := range r.Floors {
		if len(floor.Feed) != len(feed.ID{}) || floor.Through == 0 {
			return errors.New("a purge floor is malformed")
		}
	}
	return checkOrder("floors", r.Floors, byFeed)
}

func checkOrder[T any](what string, list []T, byKey func(T, T) int) error {
	for i := 1; i < len(list); i++ {
		if byKey(list[i-1], list[i]) >= 0 {
			return fmt.Errorf("%s are repeated or out of order", what)
		}
	}
	return nil
}
