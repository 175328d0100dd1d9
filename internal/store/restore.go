package store

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/peerd-net/peerd/internal/feed"
	"github.com/peerd-net/peerd/internal/wire"
)

// ErrNotEmpty reports that Restore was given a directory that a peer has used.
var ErrNotEmpty = errors.New("already holds a peer's data")

// RestoredKey names a record in the Node space that Restore sets, for the peer
// to delete once it has found keepers for the restored topics.
const RestoredKey = "restored"

// Restore fills an unused data directory from a backup, checking every checksum
// and batch signature. The peer gets a new identity at its first start. If
// Restore fails, the directory is as it was.
func Restore(ctx context.Context, dir string, backup io.Reader) (_ Manifest, err error) {
	frames, manifest, err := openBackup(backup)
	if err != nil {
		return Manifest{}, err
	}
	var created []string
	for _, path := range []string{filepath.Join(dir, lockName), dir} {
		if !exists(path) {
			created = append(created, path)
		}
	}
	lock, err := lockDir(dir)
	if err != nil {
		return Manifest{}, err
	}
	defer func() {
		if err = errors.Join(err, lock.Close()); err != nil {
			for _, path := range created {
				_ = os.Remove(path)
			}
		}
	}()
	for _, name := range []string{databaseName, rebuildName, identityName} {
		if exists(filepath.Join(dir, name)) {
			return Manifest{}, fmt.Errorf("%s %w; restore into a new directory, named with --data", dir, ErrNotEmpty)
		}
	}
	scratch, err := openScratch(dir, restoreName, nil)
	if err == nil {
		err = errors.Join(restoreFrames(ctx, frames, scratch), scratch.Close())
	}
	if err == nil {
		err = formatFile(dir).write(formatLine)
	}
	if err == nil {
		err = renameDurably(filepath.Join(dir, restoreName), filepath.Join(dir, databaseName))
	}
	if err != nil {
		return Manifest{}, errors.Join(err, os.RemoveAll(filepath.Join(dir, restoreName)))
	}
	return manifest, nil
}

type restorer struct {
	loader
	promised map[feed.ID]feed.Ranges
}

func restoreFrames(ctx context.Context, frames *frameReader, into *Store) error {
	r := restorer{loader{store: into}, map[feed.ID]feed.Ranges{}}
	r.write.Records = []Record{{Space: Node, Key: []byte(RestoredKey), Value: []byte{1}}}
	for ctx.Err() == nil {
		kind, content, err := frames.frame()
		switch {
		case err != nil:
		case kind == recordFrame:
			err = r.record(content)
		case kind == holdingFrame:
			err = r.holding(content)
		case kind == batchFrame:
			err = r.batch(content)
		case kind == endFrame:
			return r.end(frames)
		default:
			err = badBackup("it has a part of an unknown kind")
		}
		if err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (r *restorer) record(content []byte) error {
	var record wire.BackupRecord
	if proto.Unmarshal(content, &record) != nil {
		return badBackup("a directory record is malformed")
	}
	r.write.Records = append(r.write.Records, Record{Space: Directory, Key: record.Key, Value: append([]byte{}, record.Value...)})
	return r.grew(len(content))
}

func (r *restorer) holding(content []byte) error {
	var encoded wire.FeedHolding
	decodeErr := proto.Unmarshal(content, &encoded)
	holding, err := feed.HoldingFromProto(&encoded)
	if _, repeated := r.promised[holding.ID]; decodeErr != nil || err != nil || repeated {
		return badBackup("a holding is malformed")
	}
	r.promised[holding.ID] = holding.Held
	r.write.adopt = append(r.write.adopt, holding)
	return r.grew(len(content))
}

func (r *restorer) batch(content []byte) error {
	const ageBytes = 8
	batch, err := feed.Parse(content[min(ageBytes, len(content)):])
	if err == nil {
		err = batch.Verify()
	}
	if err != nil {
		return badBackup(err.Error())
	}
	if !r.promised[batch.Feed].Covers(batch.Ranges()) {
		return badBackup("it has messages that it does not list")
	}
	return r.add(Aged{batch, instant(binary.BigEndian.Uint64(content)).since(0)})
}

func (r *restorer) end(frames *frameReader) error {
	if _, err := frames.ReadByte(); err == nil {
		return badBackup("other data follows its end")
	}
	if err := r.flush(); err != nil {
		return err
	}
	for id, held := range r.promised {
		if !slices.Equal(r.store.Holding(id).Held, held) {
			return badBackup("it lacks messages that it lists")
		}
	}
	return nil
}
