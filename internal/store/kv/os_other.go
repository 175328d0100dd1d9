//go:build !linux

package kv

import (
	"os"

	"github.com/dgraph-io/ristretto/v2/z"
)

// syncMapped needs both calls, since flushing a mapping leaves the drive's cache alone.
func syncMapped(file *z.MmapFile) error {
	if err := file.Sync(); err != nil {
		return err
	}
	return file.Fd.Sync()
}

// reserveBlocks has no portable form, which leaves the check of free space.
func (*activeFile) reserveBlocks(_, _ int64) error { return nil }

func dataBytes(_ *os.File, size int64) int64 { return size }

func (*activeFile) prefault(int64) {}
