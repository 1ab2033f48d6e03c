package engine

import "slices"

// A moveBatch is what is left to do for the homes that move together. It can be gathered again from their jobs and the Progress.
//
// A home's rows lie scattered over the store, and fetching them one by one would be most of a move's cost.
// So the keys of many homes' rows are gathered from the index, and visited in the store's order.
type moveBatch struct {
	keys  []string
	bytes int
	// limit, if set, is the first key that did not fit. The rest is gathered when these are done.
	limit string
	// first is the first home's job. job and entry are where the gathering goes on.
	first, job, entry []byte
	gathered          bool
}

// moveBatchBytes is the size past which no home joins. The keys may take twice that.
var moveBatchBytes = 8 << 20

const (
	keyOverhead = 16
	// homeBytes is what a home counts for, so that a batch's homes fit their cache.
	homeBytes = 512
)

// add keeps the lowest keys, as many as fit.
func (b *moveBatch) add(rowKey string) {
	if b.limit != "" && rowKey >= b.limit {
		return
	}
	b.keys = append(b.keys, rowKey)
	b.bytes += len(rowKey) + keyOverhead
	if b.bytes <= 2*moveBatchBytes {
		return
	}
	b.sort()
	if half := len(b.keys) / 2; half > 0 {
		for _, k := range b.keys[half:] {
			b.bytes -= len(k) + keyOverhead
		}
		b.limit = b.keys[half]
		b.keys = b.keys[:half]
	}
}

// sort also drops repeats. A row that changes its home during the gathering is met under both.
func (b *moveBatch) sort() {
	slices.Sort(b.keys)
	b.keys = slices.Compact(b.keys)
}
