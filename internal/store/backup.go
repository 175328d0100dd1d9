package store

import (
	"bufio"
	"context"
	"crypto/ed25519"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/peerd-net/peerd/internal/feed"
	"github.com/peerd-net/peerd/internal/name"
	"github.com/peerd-net/peerd/internal/store/kv"
	"github.com/peerd-net/peerd/internal/wire"
)

// snapshot is the store at one moment.
type snapshot struct {
	db      *kv.DB
	version uint64
	feeds   []*feedState
}

// BackupSize estimates the size of a backup.
func (s *Store) BackupSize() int64 {
	const perFeed = 400 // Its holding, and a share of the directory.
	return s.feeds.storedBytes() + perFeed*int64(len(s.feeds.all()))
}

// Backup streams the directory, the holdings and the batches as they are at the
// moment of the call. It holds no keys. Writes go on meanwhile, but no space is
// reclaimed, so ctx or w should bound its time.
func (s *Store) Backup(ctx context.Context, w io.Writer) error {
	if err := s.Commit(Write{}); err != nil {
		return err
	}
	var snap snapshot
	err := s.update(func() error {
		snap = snapshot{s.db, s.db.Pin(), s.feeds.all()}
		return nil
	})
	if err != nil {
		return err
	}
	defer func() {
		s.writing.Lock()
		defer s.writing.Unlock()
		snap.db.Unpin()
	}()
	out := &frameWriter{Writer: bufio.NewWriterSize(w, 64<<10)}
	_, _ = fmt.Fprintf(out, "%s%d\n", backupMagic, backupVersion) // The error stays until the next frame.
	if err := out.frame(manifestFrame, wire.Marshal(s.manifest(snap.feeds))); err != nil {
		return err
	}
	if err := s.backUpDirectory(ctx, snap, out); err != nil {
		return err
	}
	for _, state := range snap.feeds {
		if err := s.backUpFeed(ctx, snap, state, out); err != nil {
			return err
		}
	}
	if err := s.viewSnapshot(snap, func() error { return nil }); err != nil {
		return err
	}
	if err := out.frame(endFrame); err != nil {
		return err
	}
	return out.Flush()
}

func (s *Store) viewSnapshot(snap snapshot, read func() error) error {
	return s.view(func(db *kv.DB) error {
		if db != snap.db {
			return errors.New("the database was rebuilt during the backup; run it again")
		}
		return read()
	})
}

func (s *Store) manifest(feeds []*feedState) *wire.BackupManifest {
	topics := map[string]*wire.BackupTopic{}
	for _, state := range feeds {
		if len(state.Held) == 0 || name.IsInternal(state.Topic) {
			continue
		}
		if topics[state.Topic] == nil {
			topics[state.Topic] = &wire.BackupTopic{Name: state.Topic}
		}
		topics[state.Topic].Messages += state.Held.Count()
		topics[state.Topic].Bytes += state.Bytes
	}
	manifest := &wire.BackupManifest{UnixMilli: time.Now().UnixMilli(), Peer: wire.PeerID(s.identity.Public().(ed25519.PublicKey)).String()}
	for _, topic := range slices.Sorted(maps.Keys(topics)) {
		manifest.Topics = append(manifest.Topics, topics[topic])
	}
	return manifest
}

func (s *Store) backUpDirectory(ctx context.Context, snap snapshot, out *frameWriter) error {
	prefix, now := recordKey(Directory, nil), s.clock.now()
	return s.scanEntries(snap.version, prefix, func(e kv.Entry) error {
		if value, alive := recordValue(e.Value, now); alive && ctx.Err() == nil {
			return out.frame(recordFrame, wire.Marshal(&wire.BackupRecord{Key: e.Key[len(prefix):], Value: value}))
		}
		return ctx.Err()
	})
}

func (s *Store) backUpFeed(ctx context.Context, snap snapshot, state *feedState, out *frameWriter) error {
	if err := out.frame(holdingFrame, wire.Marshal(state.Proto())); err != nil {
		return err
	}
	for _, run := range state.Held {
		for run.First <= run.Last {
			var batches []Aged
			readErr := s.viewSnapshot(snap, func() (err error) {
				batches, err = s.readRun(snap.db, snap.version, state.ID, run, 1<<20)
				return err
			})
			for _, aged := range batches {
				if err := out.frame(batchFrame, binary.BigEndian.AppendUint64(nil, uint64(aged.Age.Microseconds())), aged.Batch.Raw); err != nil {
					return err
				}
				run.First = aged.Batch.Last + 1
			}
			if errors.Is(readErr, ErrDamaged) {
				_, _ = s.Read(state.ID, run.First, run.First, 0) // Disowns it.
				return fmt.Errorf("back up %s of topic %s: %w; run the backup again, to get it from another peer or go without",
					feed.MessageID(state.ID, run.First), state.Topic, readErr)
			}
			if err := errors.Join(readErr, ctx.Err()); err != nil {
				return err
			}
		}
	}
	return nil
}
