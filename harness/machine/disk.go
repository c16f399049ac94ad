package machine

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// DiskRate returns the bytes a second at which the disk under dir takes a file of the given size: sequential
// 1 MiB writes with O_DIRECT, four at a time, and one sync at the end.
func DiskRate(dir string, size int64) (float64, error) {
	const blockBytes, writers = 1 << 20, 4
	path := filepath.Join(dir, "disk-rate")
	file, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY|unix.O_DIRECT, 0o600)
	if err != nil {
		return 0, fmt.Errorf("measure the disk with O_DIRECT: %w", err)
	}
	defer os.Remove(path)
	defer file.Close()
	// Writes that extend a file run one at a time.
	if err := unix.Fallocate(int(file.Fd()), 0, 0, size); err != nil {
		return 0, err
	}
	// A mapping is aligned as O_DIRECT needs.
	block, err := unix.Mmap(-1, 0, blockBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return 0, err
	}
	defer unix.Munmap(block)
	rand.Read(block)

	start := time.Now()
	var claimed atomic.Int64
	var done sync.WaitGroup
	errs := make([]error, writers)
	for i := range writers {
		done.Go(func() {
			for end := claimed.Add(blockBytes); end <= size && errs[i] == nil; end = claimed.Add(blockBytes) {
				_, errs[i] = file.WriteAt(block, end-blockBytes)
			}
		})
	}
	done.Wait()
	err = errors.Join(append(errs, file.Sync())...)
	return float64(size) / time.Since(start).Seconds(), err
}

// Evict writes back every file under dir, and drops it from the page cache.
func Evict(dir string) error { return eachFile(dir, evictFile) }

// Usage returns how many files there are under dir, and the bytes that they take on the disk.
func Usage(dir string) (files int, bytes int64, err error) {
	err = eachFile(dir, func(path string) error {
		var stat unix.Stat_t
		err := unix.Stat(path, &stat)
		if err == nil {
			files, bytes = files+1, bytes+512*stat.Blocks
		}
		return err
	})
	return files, bytes, err
}

func eachFile(dir string, visit func(path string) error) error {
	return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			err = visit(path)
		}
		// A running broker removes files.
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
}

func evictFile(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	// Unlike a sync, this does not flush the disk's cache once for each of Kafka's thousands of files.
	if err := unix.SyncFileRange(int(file.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WRITE_AND_WAIT); err != nil {
		return err
	}
	return unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED)
}
