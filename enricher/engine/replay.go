package engine

import "treeline/enricher/port"

// The indexes follow from the rows, so a changelog can leave them out. That halves its records, or better.

// Derived reports whether Replay makes a key's entry without being given it.
func Derived(key []byte) bool { return key[0] == indexSpace || key[0] == pointerSpace }

// Replay repeats a write that was not Derived. A nil value is a delete.
func Replay(s port.Store, k, value []byte) {
	if len(k) > 0 && k[0] == rowSpace {
		old, _ := decodeRow(s.Get(k))
		if len(old.path) > 0 {
			s.Delete(key(indexSpace, old.publishedHome, k[1:]))
		}
		r, _ := decodeRow(value)
		if len(r.path) > 0 {
			s.Set(key(indexSpace, r.publishedHome, k[1:]), present)
		}
		repoint(s, k[1:], old.pointers, r.pointers)
	}
	if value == nil {
		s.Delete(k)
	} else {
		s.Set(k, value)
	}
}
