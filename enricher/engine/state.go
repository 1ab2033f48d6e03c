package engine

import (
	"slices"

	"treeline/enricher/port"
	"treeline/pkg/avro"
	"treeline/pkg/event"
)

// format is the version of the store's layout, which is also the changelog's.
// Format 3 lacks only deferred changes, former nodes, lookups and rows set aside, and opens as it is. Any other is rebuilt from the inputs.
const format = 4

// The first byte of a key says what it holds. (x) is x after its length.
const (
	planSpace     = 'P' // the plan
	progressSpace = 'S' // the Progress
	rowSpace      = 'r' // key: a row
	indexSpace    = 'i' // (home) key: a row that was last published under that home
	nodeSpace     = 'n' // node: a namespace or a via row
	childSpace    = 'c' // (parent) node
	pathSpace     = 'p' // node: its path as of the last cut
	moveScanSpace = 'h' // node: its last two move scans, and when it was stirred
	pointerSpace  = 'x' // (pointer) key: a row that has the pointer
	linkSpace     = 'l' // slot, link's key: a link
	memberSpace   = 'm' // slot (parent) link's key: the link's value
	arraysSpace   = 'a' // key: a row's arrays
	formerSpace   = 'f' // (node) commit: what the node was before that commit of this round
	deferredSpace = 'd' // number: a change that waits for a later mark
	oversizeSpace = 'o' // key: a row that is set aside
	waiterSpace   = 'w' // key: the number of a row's last deferred change
	jobSpace      = 'j' // round, kind (item) cursor: work to do
)

// present is the value of a key that needs none. An empty value could be taken for a tombstone.
var present = []byte{1}

// key joins a space and parts. All but the last part come after their lengths.
func key(space byte, parts ...[]byte) []byte { return appendKey(make([]byte, 0, 64), space, parts...) }

func appendKey(dst []byte, space byte, parts ...[]byte) []byte {
	dst = append(dst, space)
	for i, part := range parts {
		if i < len(parts)-1 {
			dst = avro.AppendBytes(dst, part)
		} else {
			dst = append(dst, part...)
		}
	}
	return dst
}

// appendRecordKey is the inverse of planner.appendRowKey.
func appendRecordKey(dst, ordered []byte) []byte {
	recordKey := ordered[2:]
	dst = append(dst, recordKey...)
	slices.Reverse(dst[len(dst)-len(recordKey):])
	return dst
}

// after returns the first key beyond all that have the prefix.
func after(prefix []byte) []byte {
	end := slices.Clone(prefix)
	for end[len(end)-1] == 0xff { // a space's own byte ends this
		end = end[:len(end)-1]
	}
	end[len(end)-1]++
	return end
}

func hasKeys(store port.Store, prefix []byte) bool {
	for range store.Scan(prefix, after(prefix)) {
		return true
	}
	return false
}

// An origin is the event that an entry was made from. It starts the value of every row, node and link, and sweeps go by it.
type origin struct {
	partition int32
	version   event.Version
}

func (o origin) appendOrigin(dst []byte) []byte {
	return avro.AppendLong(avro.AppendLong(dst, int64(o.partition)), int64(o.version))
}

func readOrigin(r *avro.Reader) origin { return origin{int32(r.Long()), event.Version(r.Long())} }

// Progress is the part of the state that changes with every commit. It is stored as JSON, so the JSON names stay as they are.
type Progress struct {
	// Counter gives all of the view's versions. A counter for each row would fall back after a delete.
	Counter event.Version `json:"Counter"`
	port.Reading
	// Round counts cuts. All moves of the rounds before Moved are done.
	Round int64 `json:"Round"`
	Moved int64 `json:"Moved"`
	// Batch counts the batches of moves that are done. The one under way has moved the rows before Cursor.
	Batch  int64  `json:"Convoy"`
	Cursor []byte `json:"Next"`
	// Settling says that the round's cut is reached, at the source's sequence Cut, and is being applied.
	Settling bool           `json:"Settling"`
	Cut      event.Sequence `json:"Cut"`
	// Passed is the last mark that a cut has passed on. It is kept only if the inputs are from several sources.
	Passed event.Sequence `json:"Passed,omitempty"`
	// Deferred counts the changes that were ever deferred, and Released those of them that have been applied.
	Deferred int64 `json:"Deferred"`
	Released int64 `json:"Released"`
	// Undated says that the round has changed the tree at no known commit, as a load does.
	Undated bool `json:"Undated"`
	// SetAside counts the rows that are too large to publish.
	SetAside int64 `json:"SetAside,omitempty"`
	// Oldest has, for each queue, the lowest version of a row that was taken from it, or 0. It is nil in a state that was begun without it.
	Oldest []event.Version `json:"Oldest,omitempty"`
	// Lineage is all that a rebuild keeps, beside the Counter.
	Lineage lineage `json:"Lineage"`
}

// tookRow is called for each row that is taken from a queue.
func (p *Progress) tookRow(queue int, version event.Version) {
	if p.Oldest != nil && (p.Oldest[queue] == 0 || version < p.Oldest[queue]) {
		p.Oldest[queue] = version
	}
}

// mayHoldOlder reports whether the state can have an entry from a queue that is older than a version.
func (p *Progress) mayHoldOlder(queue int, version event.Version) bool {
	return p.Oldest == nil || p.Oldest[queue] != 0 && p.Oldest[queue] < version
}

func (p *Progress) hasMoves() bool    { return p.Moved < p.Round }
func (p *Progress) hasDeferred() bool { return p.Released < p.Deferred }
