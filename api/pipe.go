package api

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/peerd-net/peerd/internal/frame"
)

const (
	// idleTimeout is shorter than the peer's, so that the peer never closes a
	// connection just as a publish sets out on it.
	idleTimeout = time.Minute
	watchEvery  = time.Second
	// directWriteBytes fit an empty socket buffer, so writing them cannot block.
	directWriteBytes = 4 << 10
	writeChunkBytes  = 512 << 10
	keptBufferBytes  = 2 << 20
)

// pipe is a publish connection. Requests made at the same time leave in one
// write; a lone one is written by its caller, which saves waking a goroutine.
type pipe struct {
	peer    *endpoint
	conn    io.ReadWriteCloser
	wake    chan struct{}
	dead    chan struct{}
	callers atomic.Int32
	calls   sync.Pool

	mu           sync.Mutex
	queued, free []byte
	writing      bool
	waiting      map[uint64]*call
	lastNumber   uint64
	quiet        time.Duration // Since the last sign of life, in steps of watchEvery.
	err          error
}

type call struct {
	timeout time.Duration
	answer  chan answer
}

type answer struct {
	receipt Receipt
	err     error
}

// pipeTo returns the open pipe to a peer, connecting if there is none.
func (c *Client) pipeTo(ctx context.Context, peer *endpoint) (*pipe, error) {
	if p := peer.pipe.Load(); p != nil {
		return p, nil
	}
	ctx, cancel := c.bound(ctx)
	defer cancel(nil)
	defer time.AfterFunc(2*dialTimeout, func() { cancel(peer.silent()) }).Stop()
	select {
	case peer.dialing <- struct{}{}:
		defer func() { <-peer.dialing }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if p := peer.pipe.Load(); p != nil {
		return p, nil
	}
	header := http.Header{"Connection": {"Upgrade"}, "Upgrade": {frame.Protocol}}
	resp, err := c.send(ctx, peer, request{method: http.MethodGet, path: "/v1/publish", header: header})
	if err != nil {
		return nil, err
	}
	conn, ok := resp.Body.(io.ReadWriteCloser)
	if !ok || resp.StatusCode != http.StatusSwitchingProtocols {
		resp.Body.Close()
		return nil, Errorf(CodeInvalid, "the connection was not upgraded")
	}
	return startPipe(c.life, peer, conn), nil
}

// startPipe runs a pipe until it fails, goes unused, or life ends.
func startPipe(life context.Context, peer *endpoint, conn io.ReadWriteCloser) *pipe {
	p := &pipe{peer: peer, conn: conn, wake: make(chan struct{}, 1), dead: make(chan struct{}), waiting: map[uint64]*call{}}
	peer.pipe.Store(p)
	go p.readAnswers()
	go p.writeRequests()
	go p.watch(life)
	return p
}

func (p *pipe) publish(ctx context.Context, request *publish) (Receipt, error) {
	alone := p.callers.Add(1) == 1
	defer p.callers.Add(-1)
	c, reused := p.calls.Get().(*call)
	if !reused {
		c = &call{answer: make(chan answer, 1)}
	}
	c.timeout = request.timeout()
	if err := p.enqueue(request, c, alone); err != nil {
		return Receipt{}, err
	}
	select {
	case a := <-c.answer:
		p.calls.Put(c)
		return a.receipt, a.err
	case <-ctx.Done():
		return Receipt{}, unknownOutcome(context.Cause(ctx))
	}
}

func (p *pipe) enqueue(request *publish, c *call, alone bool) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.err != nil {
		return p.err
	}
	p.lastNumber++
	request.head.Number = p.lastNumber
	start := len(p.queued)
	p.queued = frame.AppendPublish(p.queued, request.head, request.messages)
	if len(p.queued)-start > frame.MaxBytes {
		p.queued = p.queued[:start]
		return Errorf(CodeTooLarge, "with its metadata, %v", frame.ErrRequestTooLarge)
	}
	if len(p.waiting) == 0 {
		p.quiet = 0
	}
	p.waiting[p.lastNumber] = c
	switch {
	case p.writing: // Whoever writes will see to it.
	case alone && len(p.waiting) == 1 && len(p.queued) <= directWriteBytes:
		p.writing = true
		p.flush()
		if p.writing = len(p.queued) > 0; p.writing {
			p.wake <- struct{}{}
		}
	default:
		p.writing = true
		p.wake <- struct{}{} // Never blocks: only the one who set writing sends.
	}
	return nil
}

func (p *pipe) writeRequests() {
	for {
		select {
		case <-p.wake:
		case <-p.dead:
			return
		}
		// Callers that were answered together publish again together: let them queue.
		runtime.Gosched()
		p.mu.Lock()
		for len(p.queued) > 0 {
			p.flush()
		}
		p.writing = false
		p.mu.Unlock()
	}
}

// flush writes what is queued. It is called with mu held, and releases it meanwhile.
func (p *pipe) flush() {
	buffer := p.queued
	p.queued, p.free = p.free, nil
	for rest := buffer; len(rest) > 0; {
		p.mu.Unlock()
		n, err := p.conn.Write(rest[:min(len(rest), writeChunkBytes)])
		if err != nil {
			p.fail(p.peer.broken(context.Background(), err))
			n = len(rest)
		}
		p.mu.Lock()
		if rest = rest[n:]; len(rest) > 0 {
			p.quiet = 0 // A long upload is making progress.
		}
	}
	if cap(buffer) <= keptBufferBytes {
		p.free = buffer[:0]
	}
}

func (p *pipe) readAnswers() {
	r := bufio.NewReaderSize(p.conn, 16<<10)
	var receipt frame.Receipt
	for {
		kind, body, err := frame.Read(r)
		switch {
		case err != nil:
		case kind == frame.KindReceipt:
			if err = receipt.Parse(body); err == nil {
				p.deliver(receipt.Number, answer{receipt: Receipt{
					Topic: receipt.Topic, ID: receipt.ID, Count: receipt.Count,
					Copies: receipt.Copies, KeeperCopies: receipt.KeeperCopies, Replicated: receipt.Replicated,
				}})
			}
		case kind == frame.KindProblem:
			number, problem := parseProblem(body)
			if number == 0 {
				err = errors.New(problem.Error()) // Its code is not about any one request.
			}
			p.deliver(number, answer{err: problem})
		}
		if err != nil {
			p.fail(p.peer.broken(context.Background(), err))
			return
		}
	}
}

// parseProblem returns the error in a problem frame, and the request that it is for.
func parseProblem(body []byte) (number uint64, err error) {
	var wrapper frame.Problem
	if err := wrapper.Parse(body); err != nil {
		return 0, err
	}
	var problem Problem
	if err := json.Unmarshal(wrapper.JSON, &problem); err != nil {
		return 0, fmt.Errorf("%w: %w", frame.ErrMalformed, err)
	}
	return wrapper.Number, &problem
}

func (p *pipe) deliver(number uint64, a answer) {
	p.mu.Lock()
	c := p.waiting[number]
	delete(p.waiting, number)
	p.quiet = 0
	p.mu.Unlock()
	if c != nil {
		c.answer <- a
	}
}

// watch ends the pipe when it is unused, when the peer owes answers for too
// long, or when the client closes. One ticker is cheaper than a timer a call.
func (p *pipe) watch(life context.Context) {
	ticker := time.NewTicker(watchEvery)
	defer ticker.Stop()
	for {
		select {
		case <-p.dead:
			return
		case <-life.Done():
			p.fail(ErrClosed)
		case <-ticker.C:
			if err := p.tick(); err != nil {
				p.fail(err)
			}
		}
	}
}

func (p *pipe) tick() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.quiet += watchEvery
	patience := idleTimeout
	if len(p.waiting) > 0 {
		patience = answerTimeout
		for _, c := range p.waiting {
			patience = max(patience, answerTimeout+c.timeout)
		}
	}
	if p.quiet > patience && p.err == nil {
		p.err = p.peer.silent() // Set under this lock, so that no request slips in.
	}
	return p.err
}

// fail closes the pipe and tells everyone who waits.
func (p *pipe) fail(err error) {
	p.mu.Lock()
	waiting := p.waiting
	if p.err == nil {
		p.err = err
	}
	err, p.waiting, p.queued = p.err, nil, nil
	p.mu.Unlock()
	if waiting == nil {
		return
	}
	p.peer.pipe.CompareAndSwap(p, nil)
	close(p.dead)
	p.conn.Close()
	for _, c := range waiting {
		c.answer <- answer{err: unknownOutcome(err)}
	}
}
