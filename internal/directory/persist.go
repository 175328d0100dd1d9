package directory

import (
	"context"
	"fmt"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/peerd-net/peerd/internal/store"
	"github.com/peerd-net/peerd/internal/wire"
)

// unsaved remembers the keys whose latest write failed, as on a full disk.
type unsaved struct {
	mu   sync.Mutex
	keys map[string]error
}

// load fills the table from the store. Signatures were checked before saving,
// and the store's checksums cover the time since.
func (d *Directory) load() error {
	return d.store.Scan(store.Directory, nil, func(key, value []byte) error {
		var r *record
		signed := new(wire.Signed)
		err := proto.Unmarshal(value, signed)
		if err == nil {
			r, err = decode(signed)
		}
		if err != nil {
			d.log.Warn("skipped an unreadable directory record; neighbours will supply it again", "key", string(key), "error", err)
			return nil
		}
		d.table.put(newEntry(r, signed), r)
		return nil
	})
}

// save queues an entry for the next commit. The caller holds d.changing, so
// versions reach the disk in order.
func (d *Directory) save(e *entry) {
	write := store.Write{Records: []store.Record{{Space: store.Directory, Key: []byte(e.Name), Value: e.stored}}}
	d.store.Submit(write, func(err error) {
		d.unsaved.mu.Lock()
		defer d.unsaved.mu.Unlock()
		if err != nil {
			d.unsaved.keys[e.Name] = err
		} else {
			delete(d.unsaved.keys, e.Name)
		}
	})
}

// saveAgain retries the writes that failed.
func (d *Directory) saveAgain() {
	keys, _ := d.unsaved.list()
	for _, key := range keys {
		d.changing.Lock()
		d.save(d.table.get(key))
		d.changing.Unlock()
	}
}

// list returns the keys and the failure of one of them.
func (u *unsaved) list() (keys []string, failure error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for key, err := range u.keys {
		keys, failure = append(keys, key), err
	}
	return keys, failure
}

// Flush returns nil once every change made so far is synced to this peer's disk.
func (d *Directory) Flush(ctx context.Context) error {
	d.saveAgain()
	committed := make(chan error, 1)
	// A change that another goroutine has shown to readers is queued by the time the lock is free.
	d.changing.Lock()
	d.store.Submit(store.Write{}, func(err error) { committed <- err })
	d.changing.Unlock()

	var err error
	select {
	case <-ctx.Done():
		err = ctx.Err()
	case err = <-committed:
	}
	if err == nil {
		_, err = d.unsaved.list()
	}
	if err != nil {
		return fmt.Errorf("save the directory: %w", err)
	}
	return nil
}
