package kv

import (
	"io/fs"

	"golang.org/x/sys/windows"
)

// Capacity is the available and the total space of a directory's file system,
// or zeros if they cannot be told.
func Capacity(dir string) (free, total int64) {
	var available, size uint64
	path, err := windows.UTF16PtrFromString(dir)
	if err != nil || windows.GetDiskFreeSpaceEx(path, &available, &size, nil) != nil {
		return 0, 0
	}
	return int64(available), int64(size)
}

// allocatedBytes is the file's length, since Badger's files are not sparse here.
func allocatedBytes(info fs.FileInfo) int64 { return info.Size() }

// SyncDir does nothing: Windows cannot sync a directory, and NTFS journals names.
func SyncDir(string) error { return nil }
