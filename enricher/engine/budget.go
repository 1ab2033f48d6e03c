package engine

import (
	"bytes"
	"slices"

	"treeline/enricher/port"
)

// stepBudget bounds each half of a Step, in bytes, so that a large move shares the time with live changes.
var stepBudget = 1 << 20

// operationBytes is what any piece of work costs beside its size.
const operationBytes = 200

// A budget measures the work of a Step. After a failure or a rebuild it stays exhausted, which ends every loop of the engine.
type budget struct {
	spent   int
	stopped bool
	// err is the first failure.
	err error
}

func (b *budget) renew()          { b.spent = 0 }
func (b *budget) spend(bytes int) { b.spent += bytes + operationBytes }
func (b *budget) exhausted() bool { return b.spent >= stepBudget || b.stopped }
func (b *budget) stop()           { b.stopped = true }

func (b *budget) fail(err error) {
	if b.err == nil {
		b.err = err
	}
	b.stop()
}

// scan visits the entries from start to end, or from the cursor at which an earlier call stopped,
// until the budget is spent. It returns the next cursor, or nil at the end. It visits at least one entry.
func (b *budget) scan(store port.Store, start, end, cursor []byte, visit func(key, value []byte)) []byte {
	if bytes.Compare(cursor, start) > 0 {
		start = cursor
	}
	if bytes.Compare(start, end) >= 0 {
		return nil
	}
	for k, v := range store.Scan(start, end) {
		visit(k, v)
		if b.exhausted() {
			return append(slices.Clone(k), 0)
		}
	}
	return nil
}
