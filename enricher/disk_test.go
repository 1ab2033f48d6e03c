package enricher

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"treeline/pkg/control"
)

// crampedFile takes so many bytes, and then fails as a full disk does.
type crampedFile struct {
	vfs.File
	room    int
	content []byte
}

func (f *crampedFile) Write(p []byte) (int, error) {
	n := min(len(p), f.room)
	f.room -= n
	f.content = append(f.content, p[:n]...)
	if n < len(p) {
		return n, &os.PathError{Op: "write", Path: "000007.sst", Err: syscall.ENOSPC}
	}
	return n, nil
}

func TestAWriteGoesOnWhereTheRoomEnded(t *testing.T) {
	file := &crampedFile{room: 4}
	var reports []control.Report
	d := &disk{dir: "/state", log: slog.New(slog.DiscardHandler), report: func(r control.Report) {
		reports = append(reports, r)
		file.room = 100
	}}
	n, err := patientFile{file, d}.Write([]byte("0123456789"))
	if n != 10 || err != nil || string(file.content) != "0123456789" {
		t.Fatalf("Write = %d, %v, and the file has %q", n, err, file.content)
	}
	if len(reports) != 2 || !strings.HasPrefix(reports[0].Text, "state_dir /state is full: no space left on device; ") || reports[0].AsOf == 0 || reports[1].Text != "" {
		t.Fatalf("the reports are %+v", reports)
	}
}

func TestWorkIsLeftBehindOnlyOnAFailingDisk(t *testing.T) {
	d := &disk{log: slog.New(slog.DiscardHandler), report: func(control.Report) {}}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := d.supervise(ctx, func() error { return io.EOF }); !errors.Is(err, io.EOF) {
		t.Fatalf("work that ends gives %v", err)
	}
	err := d.supervise(ctx, func() error {
		return d.withRoom(func() error {
			if t.Context().Err() == nil {
				return syscall.ENOSPC
			}
			return nil
		})
	})
	if !errors.Is(err, context.Canceled) {
		t.Fatalf("work that waits for room gives %v", err)
	}
}
