package store

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/peerd-net/peerd/internal/feed"
	"github.com/peerd-net/peerd/internal/store/kv"
)

// maxProblems bounds the descriptions in a Report.
const maxProblems = 100

// Report is the result of Verify. The counts are of what is intact.
type Report struct {
	Topics   int    `json:"topics"`
	Batches  int64  `json:"batches"`
	Messages uint64 `json:"messages"`
	Bytes    int64  `json:"bytes"`
	Records  int64  `json:"records"`
	// Damaged counts the faults found, and Problems describes the first 100.
	Damaged  int      `json:"damaged"`
	Problems []string `json:"problems"`
}

func (r *Report) problem(format string, args ...any) {
	if r.Damaged++; len(r.Problems) < maxProblems {
		r.Problems = append(r.Problems, fmt.Sprintf(format, args...))
	}
}

// Verify checks every checksum and batch signature in a stopped peer's data
// directory. Damage goes into the report and is left for the next start to mend;
// an error means that the check could not be made.
func Verify(ctx context.Context, dir string) (Report, error) {
	report := Report{Problems: []string{}}
	dbDir := filepath.Join(dir, databaseName)
	if err := checkFormat(dir); err != nil {
		return report, err
	}
	if !exists(dbDir) {
		return report, fmt.Errorf("%s is not a peer's data directory; name one with --data", dir)
	}
	lock, err := lockDir(dir)
	if err != nil {
		return report, err
	}
	defer lock.Close()
	for _, file := range []twinFile{formatFile(dir), keyFile(dir, identityName), keyFile(dir, networkKeyName)} {
		if _, damaged, err := file.read(); err != nil {
			return report, err
		} else if damaged {
			report.problem("%s or its copy is damaged", file.path)
		}
	}
	s := newStore(Config{Dir: dir}, dbDir)
	if s.db, err = kv.Open(kv.Options{Dir: dbDir, Logger: s.log, ReadOnly: true}); err == nil {
		err = errors.Join(s.verify(ctx, &report), s.db.Close())
	}
	if errors.Is(err, ErrDamaged) {
		report.problem("%v", err)
		return report, nil
	}
	return report, err
}

func (s *Store) verify(ctx context.Context, report *Report) error {
	if err := errors.Join(s.db.CheckTables(), s.loadHoldings(), s.db.CheckReplay()); err != nil {
		return err
	}
	topics := map[string]bool{}
	for _, state := range s.feeds.all() {
		if len(state.Held) > 0 {
			topics[state.Topic] = true
		}
		if err := s.verifyFeed(ctx, state, report); err != nil {
			return err
		}
	}
	report.Topics = len(topics)
	prefix := []byte{recordKind}
	return s.db.Walk(kv.Latest, prefix, prefix, func(item kv.Item) bool {
		if _, err := s.db.Value(item); err != nil {
			report.problem("a record: %v", err)
		} else {
			report.Records++
		}
		return true
	})
}

func (s *Store) verifyFeed(ctx context.Context, state *feedState, report *Report) error {
	unseen := state.Held
	describe := func(first, last uint64, cause error) {
		report.problem("topic %q, messages %s to %d: %v", state.Topic, feed.MessageID(state.ID, first), last, cause)
	}
	err := walkBatches(s.db, state.ID, feed.Range{First: 1, Last: state.High}, func(key batchKey, item kv.Item) bool {
		if !unseen.Covers(key.ranges()) {
			return true
		}
		unseen = unseen.Subtract(key.ranges())
		batch, err := readBatch(s.db, key, item)
		if err == nil {
			err = batch.Verify()
		}
		if err != nil {
			describe(key.first, key.last, err)
		} else {
			report.Batches++
			report.Messages += uint64(batch.Count())
			report.Bytes += batch.PayloadBytes
		}
		return ctx.Err() == nil
	})
	if err = errors.Join(err, ctx.Err()); err != nil {
		return err
	}
	for _, missing := range unseen {
		describe(missing.First, missing.Last, errMissing)
	}
	return nil
}
