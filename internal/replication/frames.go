package replication

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"google.golang.org/protobuf/proto"

	"github.com/peerd-net/peerd/internal/feed"
	"github.com/peerd-net/peerd/internal/name"
	"github.com/peerd-net/peerd/internal/wire"
)

const (
	// maxControlBytes bounds every message but a batch.
	maxControlBytes = 16 << 20
	streamBuffer    = 32 << 10
)

// batchWriter sends batches, joining small ones into one write.
type batchWriter struct {
	stream network.Stream
	*bufio.Writer
}

func newBatchWriter(stream network.Stream) batchWriter {
	return batchWriter{stream, bufio.NewWriterSize(stream, streamBuffer)}
}

func (w batchWriter) write(frame *wire.BatchFrame, raw []byte) error {
	frame.Length = uint32(len(raw))
	_ = w.stream.SetWriteDeadline(time.Now().Add(transferTimeout))
	if err := wire.Write(w, frame); err != nil {
		return err
	}
	_, err := w.Write(raw)
	return err
}

// batchReader receives batches from one peer and checks them.
type batchReader struct {
	*Replicator
	stream network.Stream
	in     *bufio.Reader
	from   peer.ID
	// ownKey is the sender's key once seen in a batch. Its own batches need no
	// signature check, since the stream has authenticated it.
	ownKey *[32]byte
}

func (r *Replicator) newBatchReader(stream network.Stream) *batchReader {
	return &batchReader{Replicator: r, stream: stream, in: bufio.NewReaderSize(stream, streamBuffer), from: stream.Conn().RemotePeer()}
}

func (r *batchReader) readFrame() (*wire.BatchFrame, error) {
	frame := &wire.BatchFrame{}
	if err := wire.Read(r.in, frame, maxControlBytes); err != nil {
		return nil, err
	}
	if frame.Length > feed.MaxBatchBytes {
		err := fmt.Errorf("a batch of %d bytes is over the limit of %d", frame.Length, feed.MaxBatchBytes)
		r.reject(r.from, err)
		return nil, err
	}
	return frame, nil
}

// readBatch reads the batch that frame announced.
func (r *batchReader) readBatch(frame *wire.BatchFrame) (*feed.Batch, error) {
	raw := make([]byte, frame.Length)
	if r.in.Buffered() < len(raw) {
		_ = r.stream.SetReadDeadline(time.Now().Add(transferTimeout))
		defer func() { _ = r.stream.SetReadDeadline(time.Time{}) }()
	}
	if _, err := io.ReadFull(r.in, raw); err != nil {
		return nil, err
	}
	b, err := feed.Parse(raw)
	if err == nil {
		err = r.authenticate(b)
	}
	if err != nil {
		r.reject(r.from, err)
		return nil, err
	}
	return b, nil
}

func (r *batchReader) authenticate(b *feed.Batch) error {
	if err := name.CheckTopic(b.Topic); err != nil {
		return err
	}
	if r.ownKey == nil && b.Publisher() == r.from {
		key := b.Key
		r.ownKey = &key
	}
	if r.ownKey != nil && *r.ownKey == b.Key {
		return nil
	}
	return b.Verify()
}

// sendControl writes a message under the transfer deadline.
func sendControl(stream network.Stream, m proto.Message) error {
	_ = stream.SetWriteDeadline(time.Now().Add(transferTimeout))
	return wire.Write(stream, m)
}

func (r *Replicator) dial(ctx context.Context, to peer.ID, id protocol.ID) (network.Stream, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	return r.Overlay.NewStream(ctx, to, id)
}
