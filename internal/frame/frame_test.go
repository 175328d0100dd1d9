package frame

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"testing"
)

var samples = []Message{
	{Payload: []byte("plain")},
	{Payload: []byte{0xff}, ContentType: "a/b", Meta: map[string]string{"k": "v"}},
	{ContentType: "a/b", Meta: map[string]string{"k": "v"}},
	{Payload: []byte("plain again")},
}

// reencode parses a frame, and encodes what it found.
func reencode(data []byte) (meaning string, encoded []byte, err error) {
	kind, body, err := Read(bufio.NewReader(bytes.NewReader(data)))
	if err != nil {
		return "", nil, err
	}
	switch kind {
	case KindPublish:
		var p Publish
		rest, err := p.Parse(body)
		messages, messagesErr := ParseMessages[Message](nil, rest, p.Count)
		p.Count = len(messages)
		return fmt.Sprint(p, messages), AppendPublish(nil, p, messages), errors.Join(err, messagesErr)
	case KindRun:
		var r Run
		rest, err := r.Parse(body)
		messages, messagesErr := ParseMessages[Message](nil, rest, MaxRequestMessages)
		return fmt.Sprint(r, messages), runOf(r, messages), errors.Join(err, messagesErr)
	case KindReceipt:
		var r Receipt
		err := r.Parse(body)
		return fmt.Sprint(r), r.Append(nil), err
	case KindProblem:
		var p Problem
		err := p.Parse(body)
		return fmt.Sprint(p), p.Append(nil), err
	case KindGap:
		var g Gap
		err := g.Parse(body)
		return fmt.Sprint(g), g.Append(nil), err
	default:
		var m Mark
		err := m.Parse(body)
		return fmt.Sprint(m), m.Append(nil, kind), err
	}
}

func runOf(r Run, messages []Message) []byte {
	var encoder Messages
	data := r.Begin(nil)
	for _, m := range messages {
		data = encoder.Append(data, m)
	}
	return Finish(data, 0)
}

// frames maps one frame of each kind to what it means.
func frames() map[string]string {
	p := Publish{Number: 300, Topic: "t", Key: "k", Copies: 2, TimeoutMillis: 5000, Count: len(samples)}
	run := Run{Topic: "t", Feed: "f", From: "p", First: 1 << 40, Clock: 7, UnixMillis: -1, Late: true}
	receipt := Receipt{Number: 1, Topic: "t", ID: "f-1", Count: 4, Copies: 3, KeeperCopies: 2, Replicated: true}
	problem, gap, mark := Problem{Number: 2, JSON: []byte("{}")}, Gap{"t", "f", 1, 9, "purged"}, Mark{"c", true}
	return map[string]string{
		string(AppendPublish(nil, p, samples)): fmt.Sprint(p, samples),
		string(runOf(run, samples)):            fmt.Sprint(run, samples),
		string(receipt.Append(nil)):            fmt.Sprint(receipt),
		string(problem.Append(nil)):            fmt.Sprint(problem),
		string(gap.Append(nil)):                fmt.Sprint(gap),
		string(mark.Append(nil, KindEnd)):      fmt.Sprint(mark),
	}
}

func TestRoundTrip(t *testing.T) {
	for data, want := range frames() {
		if got, _, err := reencode([]byte(data)); err != nil || got != want {
			t.Errorf("got %s, %v; want %s", got, err, want)
		}
	}
}

// Other clients are written against these bytes.
func TestFormatIsStable(t *testing.T) {
	got := AppendPublish(nil, Publish{Number: 1, Topic: "t", Key: "k", Copies: 2, TimeoutMillis: 300}, samples[:3])
	if want := "\x00\x00\x00\x1bP\x01\x01t\x01k\x02\xac\x02\x03" + "\x0aplain" + "\x03\x03a/b\x01\x01k\x01v\xff" + "\x00"; string(got) != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestMalformedFrames(t *testing.T) {
	for name, data := range map[string]string{
		"oversize":                   "\xff\xff\xff\xffP",
		"more announced than fit":    "\x00\x00\x00\x07P\x01\x00\x00\x00\x00\x7f\x00",
		"more held than announced":   "\x00\x00\x00\x08P\x01\x00\x00\x00\x00\x01\x00\x00",
		"payload runs past the end":  "\x00\x00\x00\x07P\x01\x00\x00\x00\x00\x01\x08",
		"metadata beyond all bounds": "\x00\x00\x00\x0cP\x01\x00\x00\x00\x00\x01\x01\x00\xff\xff\xff\x7f",
	} {
		if _, _, err := reencode([]byte(data)); !errors.Is(err, ErrMalformed) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func FuzzFrames(f *testing.F) {
	for data := range frames() {
		f.Add(data[HeaderBytes-1], []byte(data[HeaderBytes:]))
	}
	f.Fuzz(func(t *testing.T, kind byte, body []byte) {
		meaning, encoded, err := reencode(Finish(append(Begin(nil, Kind(kind)), body...), 0))
		if err != nil {
			return
		}
		if again, _, err := reencode(encoded); err != nil || again != meaning {
			t.Errorf("%s became %s, %v", meaning, again, err)
		}
	})
}
