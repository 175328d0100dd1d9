package store

import (
	"bytes"
	"context"
	"errors"
	"time"

	"github.com/peerd-net/peerd/internal/store/kv"
)

// moveBytes bounds one commit of moved values, during which other writes wait.
const moveBytes = 1 << 20

var errPinned = errors.New("a backup is reading the database")

// reclaim deletes the value log files that are at least half garbage, after
// moving the rest. Tidying settles for an eighth, and also compacts the index.
func (m *maintainer) reclaim(ctx context.Context, tidy bool) error {
	worthwhile := func(file kv.LogFile, live int64) bool {
		return 2*live <= file.Bytes || tidy && 8*live <= 7*file.Bytes
	}
	found, err := m.collect(ctx, worthwhile)
	if err != nil || !tidy {
		return err
	}
	// Only reopening gets at the garbage in the active file and in the WAL.
	if active := found.files[len(found.files)-1]; active.Bytes-found.liveBytes[active.ID]+m.db.WALBytes() >= tidyBytes/2 {
		if err := m.reopen(); err != nil || m.db.ReadOnly {
			return err
		}
		if _, err := m.collect(ctx, worthwhile); err != nil {
			return err
		}
	}
	return m.update(func() error {
		if tables := m.db.TableBytes(); tables > 3*found.indexBytes+1<<20 && kv.FreeBytes(m.dbDir) > tables+m.db.Headroom() {
			return m.db.Flatten()
		}
		return nil
	})
}

func (m *maintainer) collect(ctx context.Context, worthwhile func(kv.LogFile, int64) bool) (survey, error) {
	started := time.Now()
	found, err := m.survey(ctx)
	m.notBefore = time.Now().Add(4 * time.Since(started))
	if err != nil {
		return found, err
	}
	return found, m.evacuate(ctx, found, worthwhile)
}

// evacuate removes the dead files, which makes room, then the others in rounds that fit.
func (m *maintainer) evacuate(ctx context.Context, found survey, worthwhile func(kv.LogFile, int64) bool) error {
	var partlyLive []kv.LogFile
	for _, file := range found.files {
		switch live := found.liveBytes[file.ID]; {
		case file.Active:
		case live == 0:
			if err := m.removeLogFile(file); err != nil {
				return err
			}
		case worthwhile(file, live):
			partlyLive = append(partlyLive, file)
		}
	}
	for len(partlyLive) > 0 {
		room := min(kv.FreeBytes(m.dbDir)-m.db.Headroom(), max(m.feeds.storedBytes()/16, kv.MinLogFileBytes))
		round, n := map[uint32]bool{}, 0
		for ; n < len(partlyLive) && found.liveBytes[partlyLive[n].ID] <= room; n++ {
			round[partlyLive[n].ID] = true
			room -= found.liveBytes[partlyLive[n].ID]
		}
		if err := m.moveOut(ctx, round); err != nil {
			return err
		}
		for _, file := range partlyLive[:n] {
			if err := m.removeLogFile(file); err != nil {
				return err
			}
		}
		partlyLive = partlyLive[max(n, 1):]
	}
	return nil
}

// moveOut copies what is live in some files to the active one.
func (m *maintainer) moveOut(ctx context.Context, files map[uint32]bool) error {
	if len(files) == 0 {
		return nil
	}
	for from := []byte{}; from != nil; {
		var keys [][]byte
		start, size := from, int64(0)
		from = nil
		err := m.db.Walk(kv.Latest, nil, start, func(item kv.Item) bool {
			if size >= moveBytes {
				from = bytes.Clone(item.Key)
			} else if file, length := item.Logged(); files[file] {
				keys, size = append(keys, bytes.Clone(item.Key)), size+length
			}
			return from == nil
		})
		if err = errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		err = m.update(func() error {
			damaged, err := m.db.Move(keys, files)
			for _, key := range damaged {
				err = errors.Join(err, m.discardDamaged(key))
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (m *maintainer) removeLogFile(file kv.LogFile) error {
	var remove func() error
	err := m.exclusively(func() (err error) {
		if m.db.Pinned() {
			return errPinned
		}
		remove, err = m.db.DetachLogFile(file.ID)
		return err
	})
	if err != nil {
		return err
	}
	m.metrics.reclaimed.Add(float64(file.Bytes))
	return remove()
}
