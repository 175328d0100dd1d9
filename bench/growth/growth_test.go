package main

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/peerd-net/peerd/api"
)

func TestOnlyExactlyWhatWasPublishedPasses(t *testing.T) {
	a, b := appendPayload(nil, 0), appendPayload(nil, 1)
	damaged := slices.Clone(b)
	damaged[payloadBytes-1] ^= 1
	for name, payloads := range map[string][][]byte{
		"whole": {b, a}, "lost": {a}, "doubled": {a, a}, "damaged": {a, damaged}, "cut short": {a, b[:4]}, "foreign": {a, appendPayload(nil, 2)},
	} {
		err := checkAll(func(yield func(api.Message, error) bool) {
			for _, payload := range payloads {
				if !yield(api.Message{Payload: payload}, nil) {
					return
				}
			}
		}, 2)
		if (err == nil) != (name == "whole") {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestVictimsLeaveEveryTopicACopy(t *testing.T) {
	topics := []api.Topic{
		{Keepers: []api.Keeper{{ID: "a"}, {ID: "b"}}},
		{Keepers: []api.Keeper{{ID: "a"}, {ID: "d"}, {ID: "e"}, {ID: "f"}}},
	}
	doomed, lost := chooseVictims([]string{"a", "b", "c", "d", "e", "f"}, topics, 2)
	if got := slices.Sorted(maps.Keys(doomed)); !slices.Equal(got, []string{"a", "d"}) || lost != 3 {
		t.Errorf("chose %v, with %d copies", got, lost)
	}
}

func TestPercentileIsByNearestRank(t *testing.T) {
	for percent, want := range map[int]time.Duration{1: 1, 50: 3, 60: 3, 61: 4, 99: 9} {
		if got := percentile([]time.Duration{9, 1, 4, 3, 2}, percent); got != want {
			t.Errorf("p%d is %d, want %d", percent, got, want)
		}
	}
}

func TestAFieldIsFoundByItsWholeName(t *testing.T) {
	const text = "cancelled_write_bytes: 7\nwrite_bytes:\t 4096\n"
	if got, err := numberAfter(text, "write_bytes:"); got != 4096 || err != nil {
		t.Errorf("got %v, %v", got, err)
	}
	if _, err := numberAfter(text, "wchar:"); err == nil {
		t.Error("a missing field reads as a number")
	}
}
