package wire

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"

	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"
)

// Write sends m with its length before it, in a single write, because every
// write to a stream costs a TLS record and a system call.
func Write(w io.Writer, m proto.Message) error {
	size := proto.Size(m)
	frame := binary.AppendUvarint(make([]byte, 0, size+binary.MaxVarintLen32), uint64(size))
	frame, err := proto.MarshalOptions{UseCachedSize: true}.MarshalAppend(frame, m)
	if err != nil {
		return fmt.Errorf("encode %T: %w", m, err)
	}
	_, err = w.Write(frame)
	return err
}

// Read receives what Write sent. It refuses a longer message than maxBytes
// before reading it.
func Read(r *bufio.Reader, m proto.Message, maxBytes int) error {
	return protodelim.UnmarshalOptions{MaxSize: int64(maxBytes)}.UnmarshalFrom(r, m)
}
