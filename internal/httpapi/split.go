package httpapi

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"iter"
	"maps"
	"unicode/utf8"

	"github.com/peerd-net/peerd/api"
	"github.com/peerd-net/peerd/internal/feed"
)

var errNewlinesStripped = api.Errorf(api.CodeInvalid,
	"the body has no newline, and curl -d strips them; use curl --data-binary @FILE, or end a single line with a newline")

// lines yields the non-empty lines without their LF or CRLF, with their numbers.
func lines(body []byte) iter.Seq2[int, []byte] {
	return func(yield func(int, []byte) bool) {
		number := 0
		for line := range bytes.Lines(body) {
			number++
			line = bytes.TrimSuffix(bytes.TrimSuffix(line, []byte("\n")), []byte("\r"))
			if len(line) > 0 && !yield(number, line) {
				return
			}
		}
	}
}

func countLines(body []byte) (count int) {
	for range lines(body) {
		count++
	}
	return count
}

func oneLine(body []byte) bool { return len(body) > 0 && bytes.IndexByte(body, '\n') < 0 }

// splitLines appends a copy of template for each line.
func splitLines(messages []feed.Message, body []byte, template feed.Message, formTyped bool) ([]feed.Message, error) {
	if oneLine(body) && bytes.Contains(bytes.TrimSuffix(body, []byte("\r")), []byte("\r")) {
		return nil, api.Errorf(api.CodeInvalid, "the lines of the body end in CR alone; save it with LF or CRLF line ends")
	}
	if formTyped && oneLine(body) {
		return nil, errNewlinesStripped
	}
	for number, line := range lines(body) {
		if len(line) > api.MaxMessageBytes {
			return nil, api.Errorf(api.CodeTooLarge, "line %d has %d bytes, and a message can have 1 MiB; nothing was stored, so shorten it and send all again", number, len(line))
		}
		template.Payload = line
		messages = append(messages, template)
	}
	return messages, nil
}

// splitJSON appends the message of each line. A line's metadata is laid over meta.
func splitJSON(messages []feed.Message, body []byte, meta map[string]string, formTyped bool) ([]feed.Message, error) {
	size := 0
	for number, line := range lines(body) {
		m, isMessage, err := parseLine(line)
		switch {
		case err != nil && formTyped && oneLine(body) && bytes.Contains(line, []byte("}{")):
			return nil, errNewlinesStripped
		case err != nil:
			return nil, api.Errorf(api.CodeInvalid, `line %d %.200v; nothing was stored; write one object a line, such as {"text":"hello"}`, number, err)
		case !isMessage:
			continue
		case len(m.Meta) == 0:
			m.Meta = meta
		case len(meta) > 0:
			own := m.Meta
			m.Meta = maps.Clone(meta)
			maps.Copy(m.Meta, own)
		}
		// Headers repeated on every line could multiply a small body.
		if size += feed.EncodedSize([]feed.Message{m}); size > feed.MaxBatchBytes && len(meta) > 0 {
			return nil, errRequestTooLarge
		}
		messages = append(messages, m)
	}
	return messages, nil
}

// parseLine passes over blank lines and the other events of a read. Its error
// is a predicate about the line.
func parseLine(line []byte) (m feed.Message, isMessage bool, err error) {
	if len(bytes.TrimSpace(line)) == 0 {
		return m, false, nil
	}
	if !utf8.Valid(line) {
		return m, false, errors.New("is not UTF-8 (save the file as that, or put bytes in base64)")
	}
	var object struct {
		Event       api.Kind          `json:"event"`
		Text        *string           `json:"text"`
		Base64      *string           `json:"base64"`
		ContentType string            `json:"content_type"`
		Meta        map[string]string `json:"meta"`
	}
	err = json.Unmarshal(line, &object)
	m = feed.Message{ContentType: object.ContentType, Meta: object.Meta}
	switch {
	case object.Event != "" && object.Event != api.KindMessage:
		return m, false, nil
	case err != nil:
		return m, false, errors.New(explainJSON(err))
	case object.Text != nil && object.Base64 != nil:
		return m, false, errors.New("has both text and base64")
	case object.Text != nil:
		m.Payload = []byte(*object.Text)
	case object.Base64 == nil:
		return m, false, errors.New("has neither text nor base64 (to publish each line as it is, use split=lines)")
	default:
		if m.Payload, err = base64.StdEncoding.DecodeString(*object.Base64); err != nil {
			return m, false, errors.New("has base64 that is not in the standard, padded alphabet")
		}
	}
	return m, true, nil
}
