package frame

import (
	"bufio"
	"encoding/binary"
)

// Publish is the head of a request. Its number comes back in the answer, a
// [Receipt] or a [Problem]; answers come in any order.
type Publish struct {
	Number        uint64
	Topic, Key    string
	Copies        int
	TimeoutMillis int
	Count         int
}

// AppendPublish appends a request for messages, whose length replaces p.Count.
func AppendPublish[M AnyMessage](dst []byte, p Publish, messages []M) []byte {
	start := len(dst)
	dst = binary.AppendUvarint(Begin(dst, KindPublish), p.Number)
	dst = appendString(appendString(dst, p.Topic), p.Key)
	dst = appendInt(appendInt(appendInt(dst, p.Copies), p.TimeoutMillis), len(messages))
	var encoder Messages
	for _, m := range messages {
		dst = encoder.Append(dst, Message(m))
	}
	return Finish(dst, start)
}

// Parse reads the head of a request, and returns the rest for [ParseMessages].
func (p *Publish) Parse(body []byte) (messages []byte, err error) {
	f := fields{rest: body}
	p.Number = f.uint()
	f.string(&p.Topic)
	f.string(&p.Key)
	p.Copies, p.TimeoutMillis, p.Count = f.int(), f.int(), f.int()
	if p.Count > len(f.rest) {
		f.fail("fewer messages than announced")
	}
	return f.rest, f.err
}

// Receipt answers a request whose messages were stored.
type Receipt struct {
	Number                      uint64
	Topic, ID                   string
	Count, Copies, KeeperCopies int
	Replicated                  bool
}

// Append appends the receipt as a frame.
func (r Receipt) Append(dst []byte) []byte {
	start := len(dst)
	dst = binary.AppendUvarint(Begin(dst, KindReceipt), r.Number)
	dst = appendString(appendString(dst, r.Topic), r.ID)
	dst = appendInt(appendInt(appendInt(dst, r.Count), r.Copies), r.KeeperCopies)
	return Finish(appendBool(dst, r.Replicated), start)
}

// Parse reads the body of a receipt.
func (r *Receipt) Parse(body []byte) error {
	f := fields{rest: body}
	r.Number = f.uint()
	f.string(&r.Topic)
	f.string(&r.ID)
	r.Count, r.Copies, r.KeeperCopies, r.Replicated = f.int(), f.int(), f.int(), f.bool()
	return f.err
}

// Problem refuses a request. With the number 0 it ends the connection or the read.
type Problem struct {
	Number uint64
	JSON   []byte
}

// Append appends the problem as a frame.
func (p Problem) Append(dst []byte) []byte {
	return Finish(append(binary.AppendUvarint(Begin(dst, KindProblem), p.Number), p.JSON...), len(dst))
}

// Parse reads the body of a problem.
func (p *Problem) Parse(body []byte) error {
	f := fields{rest: body}
	p.Number = f.uint()
	p.JSON = f.rest
	return f.err
}

// SkipPublish consumes the body of a request without holding it in memory, and
// returns its number.
func SkipPublish(r *bufio.Reader, size int) (number uint64, err error) {
	start, err := r.Peek(min(size, binary.MaxVarintLen64))
	if err != nil {
		return 0, err
	}
	f := fields{rest: start}
	if number = f.uint(); f.err != nil {
		return 0, f.err
	}
	_, err = r.Discard(size)
	return number, err
}
