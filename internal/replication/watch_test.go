package replication

import (
	"testing"
	"testing/synctest"
)

func TestASyncOutlivesTheStreamThatWasAlreadyClosing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, answered := range []bool{true, false} {
			s := &session{progress: make(chan struct{}), asked: 1, begun: 1}
			result := make(chan bool, 1)
			go func() { result <- s.awaitSync(t.Context(), 1, 1) }()
			s.advance(func() { s.ended++ })
			if synctest.Wait(); len(result) > 0 {
				t.Fatal("it gave up before a new stream was tried")
			}
			s.advance(func() {
				if s.begun++; answered {
					s.synced = 1
				} else {
					s.ended++
				}
			})
			if got := <-result; got != answered {
				t.Fatalf("got %v, want %v", got, answered)
			}
		}
	})
}
