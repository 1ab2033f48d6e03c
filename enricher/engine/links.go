package engine

import (
	"bytes"
	"slices"

	"treeline/enricher/port"
	"treeline/pkg/avro"
)

// link is a row of an array's table, or of a lookup's. One without a parent adds to no row.
type link struct {
	origin
	// parent is the row's key for an array, and the rows' pointer for a lookup.
	parent []byte
	value  []byte
}

// links stores each link twice: by its own key, which is all that its delete carries, and as a member of its parent.
// A slot numbers the view's arrays, and then its lookups.
type links struct {
	store   port.Store
	planner *planner
	arrays  *arrays
	lookups *lookups
}

// members returns the prefix of a parent's links.
func members(slot byte, parent []byte) []byte {
	return avro.AppendBytes(append(key(memberSpace), slot), parent)
}

// change takes a link without a parent for a delete.
func (s *links) change(slot byte, linkKey []byte, l link) {
	k := slices.Concat([]byte{linkSpace, slot}, linkKey)
	r := avro.NewReader(s.store.Get(k))
	old := link{origin: readOrigin(&r), parent: r.Bytes(), value: r.Rest()}
	if l.parent != nil {
		s.store.Set(k, append(avro.AppendBytes(l.appendOrigin(nil), l.parent), l.value...))
	} else if old.parent != nil {
		s.store.Delete(k)
	}
	if bytes.Equal(old.parent, l.parent) && bytes.Equal(old.value, l.value) {
		return
	}
	if old.parent != nil {
		s.store.Delete(append(members(slot, old.parent), linkKey...))
		s.invalidate(slot, old.parent)
	}
	if l.parent != nil {
		s.store.Set(append(members(slot, l.parent), linkKey...), l.value)
		s.invalidate(slot, l.parent)
	}
}

// invalidate has the cut publish the rows that a change of a parent's links concerns.
func (s *links) invalidate(slot byte, parent []byte) {
	if slot < s.planner.lookupSlot(0) {
		s.arrays.invalidate(parent)
	} else {
		s.lookups.invalidate(slot, parent)
	}
}
