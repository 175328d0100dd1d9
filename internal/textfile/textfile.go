// Package textfile reads text as people's editors save it: UTF-8, with or
// without a byte-order mark, or UTF-16 with one, and with LF or CRLF line ends.
package textfile

import (
	"bufio"
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxFileBytes is far above any key, token or configuration file.
const maxFileBytes = 1 << 20

// NewReader honours a byte-order mark, and otherwise leaves the bytes as they
// are. It waits for the first byte.
func NewReader(r io.Reader) io.Reader {
	buffered := bufio.NewReader(r)
	// The decoder waits for three bytes, which would hold back a short first line.
	if first, err := buffered.Peek(1); err != nil {
		return failedReader{err}
	} else if first[0] < 0xEF {
		return buffered
	}
	return transform.NewReader(buffered, unicode.BOMOverride(transform.Nop))
}

// failedReader repeats an error, which a terminal reports only once.
type failedReader struct{ err error }

func (f failedReader) Read([]byte) (int, error) { return 0, f.err }

// Read returns the text of a small file.
func Read(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(NewReader(file), maxFileBytes+1))
	if len(text) > maxFileBytes {
		return nil, fmt.Errorf("%s is larger than 1 MiB; check that it is the right file", path)
	}
	return text, err
}
