//go:build system && linux

package faults

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/peerd-net/peerd/test/cluster"
)

// disk is an ext4 file system in an image of its own. The image is in memory:
// what counts is which writes the kernel has sent to it.
type disk struct {
	t          *testing.T
	image, dir string
}

const diskBytes = 2 << 30

func newDisk(t *testing.T) *disk {
	t.Helper()
	d := &disk{t: t, image: filepath.Join(mountTmpfs(t, diskBytes), "image"), dir: t.TempDir()}
	must(t, os.WriteFile(d.image, nil, 0o600))
	must(t, os.Truncate(d.image, diskBytes))
	must(t, execute("", "mkfs.ext4", "-q", "-m", "0", "-J", "size=16", "-E", "lazy_itable_init=1,lazy_journal_init=1", d.image))
	d.mount()
	t.Cleanup(func() { _ = unix.Unmount(d.dir, unix.MNT_DETACH) }) // It is not mounted if a power cut failed.
	return d
}

func (d *disk) mount() {
	d.t.Helper()
	// With rare journal commits, nothing becomes durable by luck.
	must(d.t, execute("", "mount", "-o", "loop,noinit_itable,commit=600", d.image, d.dir))
}

// cutPower makes the file system refuse all further I/O, without flushing its
// journal or any dirty page. xfstests simulates power failures in the same way.
func (d *disk) cutPower() {
	d.t.Helper()
	const shutdown, noLogFlush = 0x8004587d, 2 // EXT4_IOC_SHUTDOWN, EXT4_GOING_FLAGS_NOLOGFLUSH
	dir, err := os.Open(d.dir)
	must(d.t, err)
	defer dir.Close()
	must(d.t, unix.IoctlSetPointerInt(int(dir.Fd()), shutdown, noLogFlush))
}

// restorePower drops what was only in memory, and replays the journal.
func (d *disk) restorePower() {
	d.t.Helper()
	// A child that another test is forking may hold the directory open for a moment.
	cluster.Await(d.t, "the disk to be unmounted", func(context.Context) error { return unix.Unmount(d.dir, 0) })
	d.mount()
}

// mountTmpfs returns a directory on a new file system of the given size.
func mountTmpfs(t *testing.T, bytes int64) string {
	t.Helper()
	dir := t.TempDir()
	must(t, unix.Mount("tmpfs", dir, "tmpfs", 0, fmt.Sprintf("size=%d", bytes)))
	t.Cleanup(func() { must(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	return dir
}

// fill takes every free block of a file system, as another program might.
func fill(t *testing.T, dir string) (free func()) {
	t.Helper()
	ballast, err := os.CreateTemp(dir, "ballast")
	must(t, err)
	defer ballast.Close()
	var size int64
	for step := int64(256 << 20); step >= 4096; {
		if err := unix.Fallocate(int(ballast.Fd()), 0, size, step); errors.Is(err, unix.ENOSPC) {
			step /= 4
		} else if !errors.Is(err, unix.EINTR) {
			must(t, err)
			size += step
		}
	}
	return func() {
		must(t, os.Remove(ballast.Name()))
		syncDisk(t, dir) // ext4 reuses the blocks only after a journal commit.
	}
}

func syncDisk(t *testing.T, path string) {
	t.Helper()
	dir, err := os.Open(path)
	must(t, err)
	defer dir.Close()
	must(t, dir.Sync())
}
