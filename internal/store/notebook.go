package store

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"os"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/peerd-net/peerd/internal/feed"
	"github.com/peerd-net/peerd/internal/wire"
)

const (
	notebookSlots = 512
	// A slot is one disk sector, so that a power cut leaves it old or new. It has
	// a checksum, a length and a feed's header and counters, which always fit.
	slotBytes       = 512
	slotPrefixBytes = 6
)

var errNotebookFull = errors.New("too many feeds were read since the disk filled")

// notebook keeps the vector clock while the database has no room for it. Its file
// gets all its blocks at the first start, and is then only overwritten. It belongs
// to the writer.
type notebook struct {
	file  *os.File
	slots [notebookSlots]*feed.Holding // Nil where free.
	// warned is set once a failure to take a note was logged.
	warned bool
}

func (n *notebook) open(path string) (err error) {
	if n.file, err = os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600); err != nil {
		return err
	}
	content := make([]byte, notebookSlots*slotBytes)
	size, err := n.file.ReadAt(content, 0)
	for i := range n.slots {
		n.slots[i] = parseSlot(content[i*slotBytes:][:slotBytes])
	}
	if !errors.Is(err, io.EOF) {
		return err
	}
	_, err = n.file.WriteAt(content[size:], int64(size))
	return errors.Join(err, n.file.Sync())
}

func (n *notebook) close() error {
	file := n.file
	if n.file = nil; file == nil {
		return nil
	}
	return file.Close()
}

func encodeSlot(h *feed.Holding) []byte {
	encoded := wire.Marshal(h.Proto())
	slot := make([]byte, slotBytes)
	binary.BigEndian.PutUint16(slot[4:], uint16(len(encoded)))
	copy(slot[slotPrefixBytes:], encoded)
	binary.BigEndian.PutUint32(slot, crc32.ChecksumIEEE(slot[4:]))
	return slot
}

// parseSlot returns nil for a slot that is empty or damaged.
func parseSlot(slot []byte) *feed.Holding {
	end := slotPrefixBytes + int(binary.BigEndian.Uint16(slot[4:]))
	var encoded wire.FeedHolding
	if binary.BigEndian.Uint32(slot) != crc32.ChecksumIEEE(slot[4:]) || end > slotBytes || proto.Unmarshal(slot[slotPrefixBytes:end], &encoded) != nil {
		return nil
	}
	holding, err := feed.HoldingFromProto(&encoded)
	if err != nil {
		return nil
	}
	return &holding
}

// note makes it durable that the batches were witnessed.
func (n *notebook) note(batches []*feed.Batch) (err error) {
	written := false
	for _, b := range batches {
		i := slices.IndexFunc(n.slots[:], func(h *feed.Holding) bool { return h != nil && h.ID == b.Feed })
		if i < 0 {
			i = slices.Index(n.slots[:], nil)
		} else if n.slots[i].High >= b.Last {
			continue
		}
		if i < 0 {
			err = errNotebookFull
			continue
		}
		n.slots[i], written = &feed.Holding{Header: b.Header, ID: b.Feed, High: b.Last, Clock: b.Clock}, true
		if _, writeErr := n.file.WriteAt(encodeSlot(n.slots[i]), int64(i)*slotBytes); writeErr != nil {
			err = writeErr
		}
	}
	if written {
		err = errors.Join(err, n.file.Sync())
	}
	return err
}

// noteWitnessed stands in for the database, which has no room for the writes.
func (s *Store) noteWitnessed(writes []pending) {
	var batches []*feed.Batch
	for i := range writes {
		batches = append(batches, writes[i].Witness...)
	}
	if err := s.notebook.note(batches); err != nil && !s.notebook.warned {
		s.notebook.warned = true
		s.log.Warn("cannot record what is being read; after a crash, this peer's next messages may not follow it. Free some disk space", "cause", err)
	}
}

// notedChange raises each feed to what the notebook says of it.
func (s *Store) notedChange() *change {
	c := s.newChange()
	for _, h := range s.notebook.slots {
		if h != nil {
			state := c.edit(h.ID, h.Header)
			state.High, state.Clock = max(state.High, h.High), max(state.Clock, h.Clock)
		}
	}
	return c
}

// emptyNotebook moves the notes into the database.
func (s *Store) emptyNotebook() error {
	c := s.notedChange()
	if len(c.feeds) == 0 {
		return nil
	}
	if err := c.commit(); err != nil {
		return err
	}
	s.notebook.slots, s.notebook.warned = [notebookSlots]*feed.Holding{}, false
	_, _ = s.notebook.file.WriteAt(make([]byte, notebookSlots*slotBytes), 0) // A note that stays is only moved again.
	return nil
}
