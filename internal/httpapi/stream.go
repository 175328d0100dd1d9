package httpapi

import (
	"net/http"
	"sync"
	"time"
)

// spillBytes is how much a stream gathers before it writes without being asked.
const spillBytes = 64 << 10

// buffers are lent only between flushes, so an idle reader holds none.
var buffers = sync.Pool{New: func() any { return new([]byte) }}

// stream is a long answer. Writing to a slow client blocks its reader alone.
type stream struct {
	call        *call
	contentType string
	stall       time.Duration

	buffer *[]byte
	// opened and ended follow the events; started, the headers.
	opened, ended, started bool
	err                    error
}

// pending returns the unwritten bytes, to be appended to and given to keep.
func (s *stream) pending() []byte {
	if s.buffer == nil {
		s.buffer = buffers.Get().(*[]byte)
	}
	return *s.buffer
}

// keep takes the pending bytes back, and writes them if there are enough.
func (s *stream) keep(pending []byte) error {
	*s.buffer = pending
	if len(pending) >= spillBytes {
		return s.write()
	}
	return s.err
}

func (s *stream) write() error {
	if s.buffer == nil {
		return s.err
	}
	_, _ = s.Write(*s.buffer) // Sets s.err.
	if *s.buffer = (*s.buffer)[:0]; cap(*s.buffer) <= 4*spillBytes {
		buffers.Put(s.buffer)
	}
	s.buffer = nil
	return s.err
}

// Write sends p ahead of anything pending.
func (s *stream) Write(p []byte) (n int, err error) {
	if !s.started {
		s.started = true
		header := s.call.w.Header()
		header.Set("Content-Type", s.contentType)
		header.Set("Cache-Control", "no-store")
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("X-Accel-Buffering", "no") // Or nginx holds events back.
		s.call.w.WriteHeader(http.StatusOK)
	}
	if s.err == nil {
		s.err = s.call.control().SetWriteDeadline(time.Now().Add(s.stall))
	}
	if s.err == nil {
		n, s.err = s.call.w.Write(p)
	}
	return n, s.err
}

// Flush sends all that is pending to the client.
func (s *stream) Flush() error {
	if s.write() == nil && s.started {
		s.err = s.call.control().Flush()
	}
	return s.err
}
