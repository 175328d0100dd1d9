package directory

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"google.golang.org/protobuf/proto"

	"github.com/peerd-net/peerd/internal/wire"
)

const (
	updateProtocol protocol.ID = "/peerd/directory-update/1"

	// pageBytes is where a list of records is cut. A page ends with the record
	// that crosses it, so that the largest record can travel too.
	pageBytes       = 256 << 10
	maxRequestBytes = maxRecordBytes + 2<<20 // Leaves room for a page and for lookups.
	requestTimeout  = 10 * time.Second
)

// flood queues a key for every neighbour but those already told.
func (d *Directory) flood(key string, told []uint64) {
	for _, l := range d.currentLinks() {
		if !slices.Contains(told, l.hash) {
			l.send(key)
		}
	}
}

// sendUpdates is one round of a link's update lane.
func (d *Directory) sendUpdates(ctx context.Context, l *link) error {
	l.mu.Lock()
	changed, wanted := l.changed, l.wanted
	l.changed, l.wanted = nil, nil
	l.mu.Unlock()

	update := &wire.DirectoryUpdate{Lookups: make(map[string]uint64, len(wanted))}
	for _, other := range d.currentLinks() {
		update.Told = append(update.Told, other.hash)
	}
	d.mu.RLock()
	for key := range wanted {
		update.Lookups[key] = d.table.digest(key)
	}
	d.mu.RUnlock()

	size := 0
	for key := range changed {
		if size >= pageBytes {
			if err := d.sendUpdate(ctx, l, update); err != nil {
				return err
			}
			update, size = &wire.DirectoryUpdate{Told: update.Told}, 0
		}
		e := d.entry(key)
		update.Records = append(update.Records, e.signed())
		size += len(e.stored)
	}
	if len(update.Records) == 0 && len(update.Lookups) == 0 {
		return nil
	}
	return d.sendUpdate(ctx, l, update)
}

func (d *Directory) sendUpdate(ctx context.Context, l *link, update *wire.DirectoryUpdate) error {
	var reply wire.DirectoryUpdateReply
	if err := d.call(ctx, l, updateProtocol, update, &reply); err != nil {
		return err
	}
	d.absorbAll(l.peer, reply.Records, func(key string) { d.flood(key, []uint64{l.hash}) })
	return nil
}

func (d *Directory) serveUpdate(_ context.Context, from peer.ID, update *wire.DirectoryUpdate) (*wire.DirectoryUpdateReply, error) {
	if len(update.Lookups) > maxQueuedKeys || len(update.Told) > maxQueuedKeys {
		return nil, fmt.Errorf("a directory update lists more than %d keys or peers", maxQueuedKeys)
	}
	told := append(update.Told, xxhash.Sum64String(string(from)))
	d.absorbAll(from, update.Records, func(key string) { d.flood(key, told) })

	reply, size := new(wire.DirectoryUpdateReply), 0
	for key, digest := range update.Lookups {
		if e := d.entry(key); e != nil && e.Digest != digest && size < pageBytes {
			reply.Records = append(reply.Records, e.signed())
			size += len(e.stored)
		}
	}
	return reply, nil
}

// absorbAll skips a bad record, so that it cannot hold up the good ones.
func (d *Directory) absorbAll(from peer.ID, records []*wire.Signed, forward func(key string)) {
	for _, signed := range records {
		if err := d.absorb(signed, forward); err != nil {
			d.rejections.Do(func() {
				d.log.Warn("rejected a directory record; check that peer's version and hardware", "peer", from, "error", err)
			})
		}
	}
}

func (d *Directory) call(ctx context.Context, l *link, id protocol.ID, request, reply proto.Message) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return d.overlay.Call(ctx, l.peer, id, request, reply)
}
