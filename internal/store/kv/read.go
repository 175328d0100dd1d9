package kv

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/dgraph-io/badger/v4"
)

// Item is a key and the place of its value. It is valid during the call that
// it is passed to.
type Item struct {
	Key     []byte
	inline  []byte
	pointer pointer
}

// Logged returns the value log file that has the item's value and the bytes
// that it takes there, or zeros for an inline value.
func (i Item) Logged() (file uint32, size int64) { return i.pointer.file, int64(i.pointer.length) }

// Walk visits the keys that have the prefix, in order, beginning at from, as they
// were at a version, until visit returns false. A damaged table looks like
// missing keys; CheckTables tells the two apart.
func (db *DB) Walk(version uint64, prefix, from []byte, visit func(Item) bool) error {
	return guard(func() error {
		txn := db.badger.NewTransactionAt(version, false)
		defer txn.Discard()
		it := txn.NewIterator(badger.IteratorOptions{Prefix: prefix})
		defer it.Close()
		for it.Seek(from); it.Valid() && visit(itemOf(it.Item())); it.Next() {
		}
		return nil
	})
}

// Get returns a verified copy of the latest value of a key.
func (db *DB) Get(key []byte) (value []byte, found bool, err error) {
	item, found, err := db.lookUp(key)
	if !found {
		return nil, false, err
	}
	value, err = db.Value(item)
	return value, err == nil, err
}

func (db *DB) lookUp(key []byte) (item Item, found bool, err error) {
	err = guard(func() error {
		txn := db.badger.NewTransactionAt(Latest, false)
		defer txn.Discard()
		stored, err := txn.Get(key)
		if found = err == nil; found {
			item = itemOf(stored)
		} else if errors.Is(err, badger.ErrKeyNotFound) {
			return nil
		}
		return err
	})
	return item, found && err == nil, err
}

// Value returns a verified copy of an item's value, or ErrDamaged.
func (db *DB) Value(item Item) ([]byte, error) {
	if item.pointer.file == 0 {
		return append([]byte{}, item.inline...), nil
	}
	db.filesMu.RLock()
	file := db.files[item.pointer.file]
	db.filesMu.RUnlock()
	if file == nil {
		return nil, fmt.Errorf("%w: %s is missing", ErrDamaged, logFileName(item.pointer.file))
	}
	// Unlike the mapping, a read survives a shortened file or a bad sector.
	raw := make([]byte, item.pointer.length)
	_, err := file.ReadAt(raw, int64(item.pointer.offset))
	if errors.Is(err, io.EOF) {
		err = errors.New("the file is cut short")
	} else if err == nil {
		if entry, size := parseEntry(raw); size == len(raw) && bytes.Equal(entry.Key, item.Key) {
			return entry.Value, nil
		}
		err = errors.New("wrong checksum")
	}
	return nil, fmt.Errorf("%w: %s at offset %d: %w", ErrDamaged, logFileName(item.pointer.file), item.pointer.offset, err)
}

// IndexBytes is about what the item takes in a table.
func (i Item) IndexBytes() int64 { return int64(len(i.Key)+len(i.inline)) + 32 }
