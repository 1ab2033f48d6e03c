package consumer

import (
	"context"
	"time"

	"golang.org/x/sync/semaphore"
)

// The tables' batches have equal parts of freeBytes, and take the rest from sharedBytes in grants. A batch queues for its first
// grant, so that many tables with backlogs make few large inserts in turn. One that gets no more is full.
const (
	freeBytes     = 16 << 20
	sharedBytes   = 56 << 20
	grantBytes    = 7 << 20
	maxBatchBytes = 32 << 20
	// grantPatience keeps tables whose inserts hang from holding up the others.
	grantPatience = 10 * time.Second
)

// memory is a process's room for batches.
type memory struct {
	shared *semaphore.Weighted
	free   int // each batch's part of freeBytes
}

func newMemory(batches int) *memory {
	return &memory{shared: semaphore.NewWeighted(sharedBytes), free: min(freeBytes/batches, 2<<20)}
}

// allowance is one collector's part of the memory.
type allowance struct {
	*memory
	grants int
	// starved says that its last wait for a grant was in vain.
	starved bool
}

// bytes is what the batch may hold.
func (a *allowance) bytes() int { return a.free + a.grants*grantBytes }

// grow makes room for so many bytes, if it can. It reports whether it has got the first grant, for which it may have waited.
func (a *allowance) grow(ctx context.Context, wanted int) (first bool) {
	if a.grants == 0 {
		if a.starved {
			a.starved = !a.shared.TryAcquire(grantBytes)
		} else {
			ctx, cancel := context.WithTimeout(ctx, grantPatience)
			defer cancel()
			a.starved = a.shared.Acquire(ctx, grantBytes) != nil
		}
		if a.starved {
			return false
		}
		a.grants, first = 1, true
	}
	for wanted > a.bytes() && a.bytes()+grantBytes <= maxBatchBytes && a.shared.TryAcquire(grantBytes) {
		a.grants++
	}
	return first
}

// release gives the grants back. It may be repeated.
func (a *allowance) release() {
	a.shared.Release(int64(a.grants * grantBytes))
	a.grants = 0
}
