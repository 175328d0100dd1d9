package kv

import (
	"errors"
	"os"

	"github.com/dgraph-io/ristretto/v2/z"
	"golang.org/x/sys/unix"
)

// syncMapped relies on Linux writing back mapped pages with the file's others.
func syncMapped(file *z.MmapFile) error {
	return retryInterrupted(func() error { return unix.Fdatasync(int(file.Fd.Fd())) })
}

// reserveBlocks allocates the part of a log that the next commits will fill.
func (f *activeFile) reserveBlocks(from, to int64) error {
	// Read-ahead makes large pages, each written whole whenever one byte changes.
	if !f.advised {
		f.advised = true
		_ = unix.Madvise(f.Data, unix.MADV_RANDOM)
	}
	err := retryInterrupted(func() error { return unix.Fallocate(int(f.Fd.Fd()), 0, from, to-from) })
	if errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	return os.NewSyscallError("fallocate", err)
}

// prefault maps the pages that a large write is about to fill, in one call
// instead of one fault each. Kernels before 5.14 refuse, which costs nothing.
func (f *activeFile) prefault(bytes int64) {
	const worthwhile = 16 << 10
	page := int64(os.Getpagesize())
	if from, to := f.written/page*page, min(f.written+bytes, f.allocated); to-from >= worthwhile {
		_ = unix.Madvise(f.Data[from:to], unix.MADV_POPULATE_WRITE)
	}
}

func retryInterrupted(call func() error) error {
	for {
		if err := call(); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

// dataBytes is a file's size without a trailing hole. On a full tmpfs, even
// reading a hole through a mapping is a SIGBUS.
func dataBytes(file *os.File, size int64) int64 {
	for end := int64(0); ; {
		next, err := file.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return end
		}
		if err == nil {
			end, err = file.Seek(next, unix.SEEK_HOLE)
		}
		if err != nil {
			return size
		}
	}
}
