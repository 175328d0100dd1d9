package store

import (
	"bytes"
	"errors"
	"time"

	"github.com/peerd-net/peerd/internal/store/kv"
)

// Space is the part of the records that one package owns.
type Space byte

// The spaces. Their numbers are part of the format.
const (
	Directory Space = iota + 1
	AddressBook
	Trust
	Idempotency
	Events
	Node
)

// Record sets a key of up to 4 KiB to a value of up to 8 MiB. A nil Value deletes it.
type Record struct {
	Space      Space
	Key, Value []byte
	// TTL, if not zero, is how long the record lasts.
	TTL time.Duration
}

// Get returns a record's value. A damaged record is reported and counts as absent.
func (s *Store) Get(space Space, key []byte) (value []byte, found bool, err error) {
	key = recordKey(space, key)
	err = s.view(func(db *kv.DB) (err error) {
		value, found, err = db.Get(key)
		return err
	})
	if errors.Is(err, ErrDamaged) {
		return nil, false, s.update(func() error { return s.discardDamaged(key) })
	}
	if found {
		value, found = recordValue(value, s.clock.now())
	}
	return value, found, err
}

// Scan visits the records whose keys have the prefix, in key order, until visit
// returns an error. Visit may keep its arguments and may use the store.
func (s *Store) Scan(space Space, prefix []byte, visit func(key, value []byte) error) error {
	now := s.clock.now()
	return s.scanEntries(kv.Latest, recordKey(space, prefix), func(e kv.Entry) error {
		if value, alive := recordValue(e.Value, now); alive {
			return visit(e.Key[len(recordKey(space, nil)):], value)
		}
		return nil
	})
}

// scanEntries reads a page at a time, and holds no lock while it visits.
func (s *Store) scanEntries(version uint64, prefix []byte, visit func(kv.Entry) error) error {
	const pageBytes = 256 << 10
	for from := prefix; from != nil; {
		var page []kv.Entry
		err := s.view(func(db *kv.DB) error {
			start, size := from, 0
			from = nil
			return db.Walk(version, prefix, start, func(item kv.Item) bool {
				key := bytes.Clone(item.Key)
				if size >= pageBytes {
					from = key
					return false
				}
				value, _ := db.Value(item) // Nil if damaged.
				page, size = append(page, kv.Entry{Key: key, Value: value}), size+len(key)+len(value)
				return true
			})
		})
		if err != nil {
			return err
		}
		for _, entry := range page {
			if entry.Value == nil {
				err = s.update(func() error { return s.discardDamaged(entry.Key) })
			} else {
				err = visit(entry)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}
