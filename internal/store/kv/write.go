package kv

import (
	"encoding/binary"
	"fmt"
	"math"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/ristretto/v2/z"
)

const (
	// Badger refuses transactions past 15% of a memtable, or past as many entries
	// as 96-byte nodes fit in that.
	maxAtomicCost    = memTableBytes*15/100 - 1024
	maxAtomicEntries = maxAtomicCost / 100

	entryOverhead = 48 // At most, in either log: header, version and checksum.
	allocateAhead = 256 << 10
)

// Entry sets a key, or deletes it if Value is nil. Keys must not start with 0 or '!'.
type Entry struct{ Key, Value []byte }

// Logged reports whether the value goes to the value log.
func (e Entry) Logged() bool { return len(e.Value) >= InlineLimit }

// indexCost is what an entry adds to a transaction's size, by Badger's count.
func (e Entry) indexCost() int {
	if e.Logged() {
		return len(e.Key) + 24
	}
	return len(e.Key) + len(e.Value) + 12
}

// Durability says what Apply must sync.
type Durability int

const (
	// Synced makes all entries durable, and those of every earlier Apply.
	Synced Durability = iota
	// Replayable syncs the value log only, which halves the cost. After a power
	// cut, Replay returns the logged entries, and the caller redoes the rest.
	Replayable
)

// activeFile is a mapped log that Badger is appending to.
type activeFile struct {
	*z.MmapFile
	id             uint32
	offset         func() int64
	replaced, full func() bool

	written, allocated int64
	dirty, advised     bool
}

// Apply writes entries in order. They are atomic up to about 9,000 entries and
// 900 KiB of keys and inline values. ErrFull leaves the database usable; any
// other error is final, since nothing is known of a file after a failed sync.
func (db *DB) Apply(entries []Entry, durability Durability) error {
	if db.failure != nil {
		return db.failure
	}
	if len(entries) == 0 {
		return db.sync(durability == Synced)
	}
	if db.ReadOnly {
		return ErrFull
	}
	for len(entries) > 0 {
		n := atomicPrefix(entries)
		if n < len(entries) {
			durability = Synced
		}
		checkpoint := db.log.id
		if db.replaying {
			checkpoint = db.checkpoint
		}
		if err := db.commit(entries[:n], checkpoint, durability == Synced); err != nil {
			return err
		}
		entries = entries[n:]
	}
	return nil
}

func atomicPrefix(entries []Entry) int {
	cost := 0
	for i, e := range entries {
		if cost += e.indexCost(); cost > maxAtomicCost || i == maxAtomicEntries {
			return i
		}
	}
	return len(entries)
}

func (db *DB) commit(entries []Entry, checkpoint uint32, syncWAL bool) error {
	walBytes, logBytes, logged := int64(4*entryOverhead), int64(0), 0
	for _, e := range entries {
		walBytes += int64(e.indexCost() + entryOverhead)
		if e.Logged() {
			logBytes += int64(len(e.Key) + len(e.Value) + entryOverhead)
			logged++
		}
	}
	if err := db.makeRoom(walBytes, logBytes); err != nil {
		return err
	}
	// A replayable entry says how many its commit has, so that Replay can tell
	// whether all of them reached the disk.
	syncWAL = syncWAL || logged > math.MaxUint8 || checkpoint != db.checkpoint
	siblings := byte(logged)
	if syncWAL {
		siblings = 0
		entries = append(entries[:len(entries):len(entries)], Entry{checkpointKey, binary.BigEndian.AppendUint32(nil, checkpoint)})
	}
	if err := db.transact(entries, siblings); err != nil {
		return db.fail(err)
	}
	db.checkpoint, db.wal.dirty, db.log.dirty = checkpoint, true, logged > 0
	if db.wal.replaced() || db.log.replaced() {
		if err := db.followRotation(); err != nil {
			return db.fail(err)
		}
		syncWAL = true
	}
	db.wal.written, db.log.written = db.wal.offset(), db.log.offset()
	db.walBytes.Store(db.wal.written)
	return db.sync(syncWAL)
}

func (db *DB) transact(entries []Entry, siblings byte) error {
	txn := db.badger.NewTransactionAt(Latest, true)
	defer txn.Discard()
	for _, e := range entries {
		var err error
		if e.Value == nil {
			err = txn.Delete(e.Key)
		} else {
			err = txn.SetEntry(&badger.Entry{Key: e.Key, Value: e.Value, UserMeta: siblings})
		}
		if err != nil {
			return err
		}
	}
	// What this commit replaces must survive compaction until the commit is durable.
	if db.pins == 0 {
		db.badger.SetDiscardTs(db.version)
	}
	db.version++
	return txn.CommitAt(db.version, nil)
}

// makeRoom gives the logs real blocks. Badger writes through sparse mappings,
// where a full disk is a fatal SIGBUS instead of an error.
func (db *DB) makeRoom(walBytes, logBytes int64) error {
	newWAL := db.wal.full()
	newLog := logBytes > 0 && db.log.written+logBytes > max(db.LogFileBytes, MinLogFileBytes)
	if newWAL || newLog || db.wal.lacks(walBytes) || db.log.lacks(logBytes) {
		if FreeBytes(db.Dir) < db.Headroom()+walBytes+logBytes {
			return ErrFull
		}
	}
	if err := db.log.allocate(logBytes); err != nil {
		return err
	}
	db.log.prefault(logBytes)
	if newWAL {
		return db.sync(true) // The last moment at which the old WAL is ours to touch.
	}
	return db.wal.allocate(walBytes)
}

func (f *activeFile) lacks(bytes int64) bool { return bytes > 0 && f.written+bytes > f.allocated }

func (f *activeFile) allocate(bytes int64) error {
	if !f.lacks(bytes) {
		return nil
	}
	from := max(f.allocated, f.written)
	to := min(f.written+bytes+allocateAhead, int64(len(f.Data)))
	if to <= from {
		return nil
	}
	if err := f.reserveBlocks(from, to); err != nil {
		return fmt.Errorf("%w: %w", ErrFull, err)
	}
	f.allocated = to
	return nil
}

// followRotation adopts the files that Badger has just created, and makes their
// names durable, which Badger does not.
func (db *DB) followRotation() error {
	if db.log.MmapFile == nil || db.log.replaced() {
		db.log = db.currentLog() // Badger synced the old file to shorten it.
		db.log.written = db.log.offset()
		db.filesMu.Lock()
		db.files[db.log.id] = db.log.Fd
		db.filesMu.Unlock()
	}
	if db.wal.MmapFile == nil || db.wal.replaced() {
		db.wal = db.currentWAL()
		db.wal.written, db.wal.dirty = db.wal.offset(), true
	}
	return SyncDir(db.Dir)
}

// sync takes the value log first, so that no durable key points at nothing.
func (db *DB) sync(withWAL bool) error {
	err := db.log.sync()
	if err == nil && withWAL {
		err = db.wal.sync()
	}
	if err != nil {
		return db.fail(err)
	}
	return nil
}

func (f *activeFile) sync() error {
	if !f.dirty {
		return nil
	}
	f.dirty = false
	return syncMapped(f.MmapFile)
}

func (db *DB) fail(err error) error {
	db.failure = fmt.Errorf("write to %s: %w; check the disk and restart the peer", db.Dir, err)
	return db.failure
}
