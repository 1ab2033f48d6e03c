package verify

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/cespare/xxhash/v2"

	"treeline/pkg/column"
)

// tally is what one pass over both sides has seen of a subject.
type tally struct {
	*subject
	pile   *pile
	result *result
}

// An entry's value is a digest from ClickHouse, a digest from PostgreSQL less the arrays, or a value of the array with the tag's number.
const storedTag, sourceTag = -2, -1

func newTally(s *subject) *tally {
	return &tally{subject: s, pile: newPile(), result: &result{Target: s.Target, key: s.key()}}
}

func (t *tally) add(k []byte, tag int, digest uint64) {
	var value [8]byte
	binary.LittleEndian.PutUint64(value[:], digest)
	t.pile.add(entry{k, tag, value[:]})
}

// balance is all entries of one key. Its digests cancel out if the row is equal.
type balance struct {
	key            []byte
	source, stored int
	digests        uint64
	links          [][]column.Field // by array
}

// suspects visits each key that the two sides do not have exactly once and alike.
func (t *tally) suspects(visit func(key)) error {
	var balances []balance
	places := map[uint64]int{}
	noLinks := t.arraysDigest(nil)
	return t.pile.groups(func(entries []entry) {
		balances = balances[:0]
		clear(places)
		for _, e := range entries {
			// Keying the map by hash spares a string for each row. Keys that collide take the next slot.
			slot := xxhash.Sum64(e.key)
			i, known := places[slot]
			for ; known && !bytes.Equal(balances[i].key, e.key); i, known = places[slot] {
				slot++
			}
			if !known {
				i, places[slot], balances = len(balances), len(balances), append(balances, balance{key: e.key})
			}
			balances[i].add(e, len(t.arrays))
		}
		for i := range balances {
			b, arrays := &balances[i], noLinks
			if b.links != nil {
				arrays = t.arraysDigest(b.links)
			}
			if b.source+b.stored > 0 && (b.source != 1 || b.stored != 1 || b.digests+arrays != 0) {
				visit(key(b.key))
			}
		}
	})
}

func (b *balance) add(e entry, arrays int) {
	switch e.tag {
	case sourceTag:
		b.source, b.digests = b.source+1, b.digests+binary.LittleEndian.Uint64(e.value)
	case storedTag:
		b.stored, b.digests = b.stored+1, b.digests-binary.LittleEndian.Uint64(e.value)
	default:
		if b.links == nil {
			b.links = make([][]column.Field, arrays)
		}
		b.links[e.tag] = append(b.links[e.tag], e.value)
	}
}

// needs lists the places of the columns that the subject takes from its rows.
func (s *subject) needs() []int {
	return slices.Concat(s.places, s.pointers())
}

// pointers lists the places of the columns by which a view's row points at its home, and then at each lookup.
func (s *subject) pointers() (places []int) {
	if !s.View {
		return nil
	}
	places = append(places, s.binding.Home.Index)
	for _, l := range s.binding.Lookups {
		places = append(places, l.From.Index)
	}
	return places
}
