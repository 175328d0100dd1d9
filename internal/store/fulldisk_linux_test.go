//go:build system

package store

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/peerd-net/peerd/internal/feed"
)

func smallDisk(t *testing.T) string {
	dir := t.TempDir()
	if err := unix.Mount("tmpfs", dir, "tmpfs", 0, "size=64m"); err != nil {
		t.Skipf("mounting a tmpfs needs root: %v", err)
	}
	t.Cleanup(func() { must(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	return dir
}

// commitUntilFull returns the last sequence stored.
func commitUntilFull(t *testing.T, s *Store, p *publisher, batches, size int) uint64 {
	for range 100_000 {
		last := p.next - 1
		if err := s.Commit(p.write(batches, size)); errors.Is(err, ErrFull) {
			p.next, p.batches = last+1, p.batches[:len(p.batches)-batches]
			return last
		} else if err != nil {
			t.Fatal(err)
		}
	}
	t.Fatal("the disk never filled")
	return 0
}

func TestFillingTheDiskOurselves(t *testing.T) {
	for _, c := range []struct{ batches, size int }{{1, 256 << 10}, {100, 1000}} {
		s, p := open(t, Config{Dir: smallDisk(t)}), newPublisher("a", 1)
		run(t, s)
		last := commitUntilFull(t, s, p, c.batches, c.size)
		if u := s.Usage(); u.Stored < 32<<20 {
			t.Fatalf("less than half of the disk was usable: %+v", u)
		}
		wantHeld(t, s, p, feed.Span(1, last))
		must(t, s.Commit(Write{Drops: []Drop{{p.id(), feed.Span(1, last)}}}))
		eventually(t, "the room is back", func() bool { return s.Usage().Free > 48<<20 })
	}
}

func TestDiskFilledByAnotherProgram(t *testing.T) {
	disk, p := smallDisk(t), newPublisher("a", 1)
	cfg, filler := Config{Dir: filepath.Join(disk, "data")}, filepath.Join(disk, "filler")
	fill := func() {
		file, err := os.OpenFile(filler, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
		must(t, err)
		if _, err := file.Write(make([]byte, 64<<20)); !errors.Is(err, unix.ENOSPC) {
			t.Fatalf("filling the disk: %v", err)
		}
		must(t, file.Close())
	}
	s := open(t, cfg)
	stop := run(t, s)
	must(t, s.Commit(p.write(1000, 1000)))
	for _, restart := range []bool{false, true} {
		fill()
		last := commitUntilFull(t, s, p, 1, 1000)
		record := Write{Records: []Record{{Space: Node, Key: []byte("k"), Value: make([]byte, 200)}}}
		for err := error(nil); !errors.Is(err, ErrFull); err = s.Commit(record) {
			must(t, err)
		}
		for i := 0; restart && i < 2; i++ {
			stop()
			fill()
			s = open(t, cfg)
			stop = run(t, s)
		}
		wantHeld(t, s, p, feed.Span(1, last))
		must(t, os.Remove(filler))
		w := p.write(1, 1000)
		eventually(t, "batches are accepted again", func() bool { return s.Commit(w) == nil })
		wantHeld(t, s, p, feed.Span(1, last+1))
		if corruption(s) != 0 {
			t.Fatal("a full disk was taken for damage")
		}
	}
}
