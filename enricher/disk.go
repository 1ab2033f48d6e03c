package enricher

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"treeline/pkg/control"
	"treeline/pkg/event"
	"treeline/pkg/service"
)

// A disk is state_dir as one task's store sees it. A write that finds no room waits for some, and
// says so on the board. Pebble never learns of it, since it would repeat a flush without a pause, or exit.
//
// It is safe for concurrent use.
type disk struct {
	dir string
	log *slog.Logger
	// report puts a report on the board, or withdraws it if it has no text.
	report func(control.Report)

	mu                 sync.Mutex
	failedAt, loggedAt time.Time
}

const (
	// diskRetry is the pause after a failure. The disk counts as failing until there has been none for diskQuiet.
	diskRetry = 500 * time.Millisecond
	diskQuiet = 3 * diskRetry
	// A failure that lasts is logged again after diskLogEvery.
	diskLogEvery = time.Minute
)

// lackOfRoom returns the system's error if it says that a disk, a quota or a limit on a file's size is used up.
func lackOfRoom(err error) (errno syscall.Errno, lacks bool) {
	errno, _ = errors.AsType[syscall.Errno](err)
	return errno, errno == syscall.ENOSPC || errno == syscall.EDQUOT || errno == syscall.EFBIG
}

// fail reports a failure as one that needs an operator.
func (d *disk) fail(err error) {
	text := fmt.Sprintf("state_dir %s has failed: %v; check its disk, and if the state is damaged, delete it and it will be restored", d.dir, err)
	if errno, lacks := lackOfRoom(err); lacks {
		text = fmt.Sprintf("state_dir %s is full: %v; make room there, and the enricher goes on by itself", d.dir, errno)
	}
	now := time.Now()
	d.mu.Lock()
	d.failedAt = now
	logs := now.Sub(d.loggedAt) > diskLogEvery
	if logs {
		d.loggedAt = now
	}
	d.mu.Unlock()
	if logs {
		d.log.Error("view is held up by its state", "error", text)
	}
	// A task that is held up reads no marks, so this machine's clock stands in for the source's.
	d.report(control.Report{Text: text, AsOf: event.At(now)})
}

// failAndPause is for a failure after which the same work is tried again.
func (d *disk) failAndPause(err error) {
	d.fail(err)
	time.Sleep(diskRetry)
}

func (d *disk) failing() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return time.Since(d.failedAt) < diskQuiet
}

// await returns once the disk is not failing.
func (d *disk) await(ctx context.Context) error {
	for d.failing() {
		if err := service.Sleep(ctx, diskRetry); err != nil {
			return err
		}
	}
	return nil
}

// withRoom repeats an operation for as long as it fails for lack of room.
func (d *disk) withRoom(operation func() error) error {
	for waited := false; ; waited = true {
		err := operation()
		if _, lacks := lackOfRoom(err); lacks {
			d.failAndPause(err)
			continue
		}
		if waited {
			d.report(control.Report{})
		}
		return err
	}
}

// supervise runs work that uses the disk, and that ends with ctx. No call into Pebble can be interrupted, so if the disk is
// failing by then, the work is left behind. It ends when there is room or with the process, and the changelog has all that it loses.
func (d *disk) supervise(ctx context.Context, work func() error) error {
	done := make(chan error, 1)
	go func() { done <- work() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
	}
	for {
		select {
		case err := <-done:
			return err
		case <-time.After(diskRetry):
			if d.failing() {
				return context.Cause(ctx)
			}
		}
	}
}

// patientFS is a file system whose operations wait for room. A failed sync is not repeated, because the system may have dropped the data.
type patientFS struct {
	vfs.FS
	disk *disk
}

func (fs patientFS) Unwrap() vfs.FS { return fs.FS }

func (fs patientFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	var file vfs.File
	err := fs.disk.withRoom(func() (err error) {
		file, err = fs.FS.Create(name, category)
		return err
	})
	if err != nil {
		return nil, err
	}
	file = patientFile{file, fs.disk}
	if strings.HasSuffix(name, ".sst") {
		return bufferedFile{file, bufio.NewWriterSize(file, tableBufferBytes)}, nil
	}
	return file, nil
}

func (fs patientFS) Lock(name string) (lock io.Closer, err error) {
	err = fs.disk.withRoom(func() (err error) {
		lock, err = fs.FS.Lock(name)
		return err
	})
	return lock, err
}

func (fs patientFS) MkdirAll(dir string, perm os.FileMode) error {
	return fs.disk.withRoom(func() error { return fs.FS.MkdirAll(dir, perm) })
}

func (fs patientFS) Rename(from, to string) error {
	return fs.disk.withRoom(func() error { return fs.FS.Rename(from, to) })
}

type patientFile struct {
	vfs.File
	disk *disk
}

func (f patientFile) Write(p []byte) (written int, err error) {
	err = f.disk.withRoom(func() error {
		n, err := f.File.Write(p[written:])
		written += n
		return err
	})
	return written, err
}

const tableBufferBytes = 256 << 10

// A bufferedFile is one of Pebble's tables, which would otherwise cost a system call for every 4 KiB. Pebble syncs a table before it reads it.
type bufferedFile struct {
	vfs.File
	buffer *bufio.Writer
}

func (f bufferedFile) Write(p []byte) (int, error) { return f.buffer.Write(p) }
func (f bufferedFile) Sync() error                 { return errors.Join(f.buffer.Flush(), f.File.Sync()) }
func (f bufferedFile) SyncData() error             { return errors.Join(f.buffer.Flush(), f.File.SyncData()) }
func (f bufferedFile) Close() error                { return errors.Join(f.buffer.Flush(), f.File.Close()) }

func (f bufferedFile) SyncTo(length int64) (fullSync bool, err error) {
	if err := f.buffer.Flush(); err != nil {
		return false, err
	}
	return f.File.SyncTo(length)
}

// pebbleLog has the signatures that Pebble asks for.
type pebbleLog struct{ disk *disk }

func (l pebbleLog) Infof(format string, args ...any) { l.disk.log.Debug(fmt.Sprintf(format, args...)) }

func (l pebbleLog) Errorf(format string, args ...any) { l.disk.log.Error(fmt.Sprintf(format, args...)) }

// Fatalf must not return.
func (l pebbleLog) Fatalf(format string, args ...any) {
	l.Errorf(format, args...)
	l.disk.fail(fmt.Errorf(format, args...))
	os.Exit(1)
}
