package api

import "slices"

// span is the sequences from first to last of one feed.
type span struct{ first, last uint64 }

// spans is a set of messages, by feed. It holds only what lies between two
// cursors, so the lists are short.
type spans map[string][]span

func (s spans) add(feed string, added span) {
	list := s[feed]
	if n := len(list); n > 0 && list[n-1].last+1 == added.first {
		list[n-1].last = added.last
		return
	}
	s[feed] = append(list, added)
}

func (s spans) contains(feed string, sequence uint64) bool {
	return slices.ContainsFunc(s[feed], func(x span) bool { return x.first <= sequence && sequence <= x.last })
}

func (s spans) remove(feed string, cut span) {
	var kept []span
	for _, x := range s[feed] {
		if x.first < cut.first {
			kept = append(kept, span{x.first, min(x.last, cut.first-1)})
		}
		if x.last > cut.last {
			kept = append(kept, span{max(x.first, cut.last+1), x.last})
		}
	}
	if s[feed] = kept; kept == nil {
		delete(s, feed)
	}
}

// seen makes a resumed read exact. The new connection starts at the last
// cursor, so it repeats what came after that, and on another peer perhaps in
// another order. Until it has repeated it all, its cursors do not cover
// everything that the caller has had.
type seen struct {
	messages, gaps spans // Sent by this connection since its last cursor.
	// ahead and aheadGaps were given to the caller, and no cursor covers them.
	ahead, aheadGaps spans
}

func newSeen() seen { return seen{spans{}, spans{}, spans{}, spans{}} }

// repeats reports whether the caller has had a message already.
func (s *seen) repeats(feed string, sequence uint64) bool {
	return len(s.ahead) > 0 && s.ahead.contains(feed, sequence)
}

// gap notes a gap, and returns the parts of it that are news to the caller.
func (s *seen) gap(feed string, missing span) []span {
	s.gaps.add(feed, missing)
	news := spans{feed: {missing}}
	for _, had := range slices.Concat(s.ahead[feed], s.aheadGaps[feed]) {
		news.remove(feed, had)
	}
	return news[feed]
}

// cursor notes a cursor, and reports whether it covers all that the caller has had.
func (s *seen) cursor() bool {
	if len(s.ahead)+len(s.aheadGaps) > 0 {
		for _, covered := range []spans{s.messages, s.gaps} {
			for feed, list := range covered {
				for _, x := range list {
					s.ahead.remove(feed, x)
					s.aheadGaps.remove(feed, x)
				}
			}
		}
	}
	clear(s.messages)
	clear(s.gaps)
	return len(s.ahead) == 0
}

// disconnect notes that the next connection starts at the last cursor.
func (s *seen) disconnect() {
	move := func(from, to spans) {
		for feed, list := range from {
			for _, x := range list {
				to.remove(feed, x)
				to.add(feed, x)
			}
		}
		clear(from)
	}
	move(s.messages, s.ahead)
	move(s.gaps, s.aheadGaps)
}
