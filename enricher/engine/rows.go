package engine

import (
	"bytes"

	"treeline/enricher/port"
	"treeline/pkg/avro"
	"treeline/pkg/event"
)

// row is a stored row.
type row struct {
	origin
	// unpublished says that the last change, op at lsn, has yet to be published.
	unpublished bool
	op          event.Op
	lsn         int64
	// setAside says that the row is too large. It is then unpublished too, and has none of the values that it looked up.
	setAside bool
	// home is the node that the row names, and publishedHome the one that it named when it was last published.
	home, publishedHome []byte
	// path is where it was last published, or empty if it never was. That was known to hold in round.
	path  []byte
	round int64
	// layout is its body's index in the plan's Bodies.
	layout  int
	inexact event.Inexact
	body    []byte
	lookedUp
}

// These are the flags of a stored row.
const (
	isUnpublished = 1 << iota
	hasLookups
	isSetAside
)

func decodeRow(value []byte) (r row, found bool) {
	if value == nil {
		return r, false
	}
	v := avro.NewReader(value)
	from, flags := readOrigin(&v), v.Long()
	r = row{
		origin: from, unpublished: flags&isUnpublished != 0, setAside: flags&isSetAside != 0, op: event.Op(v.Long()), lsn: v.Long(),
		home: v.Bytes(), publishedHome: v.Bytes(), path: v.Bytes(), round: v.Long(), layout: int(v.Long()), inexact: v.Bytes(),
	}
	if flags&hasLookups != 0 {
		r.lookedUp = lookedUp{pointers: v.Bytes(), fields: v.Bytes(), texts: v.Bytes()}
	}
	r.body = v.Rest()
	return r, true
}

func (r *row) appendTo(dst []byte) []byte {
	var flags int64
	if r.unpublished {
		flags |= isUnpublished
	}
	if len(r.pointers)+len(r.fields) > 0 {
		flags |= hasLookups
	}
	if r.setAside {
		flags |= isSetAside
	}
	dst = r.appendOrigin(dst)
	dst = avro.AppendLong(dst, flags)
	dst = avro.AppendLong(dst, int64(r.op))
	dst = avro.AppendLong(dst, r.lsn)
	dst = avro.AppendBytes(dst, r.home)
	dst = avro.AppendBytes(dst, r.publishedHome)
	dst = avro.AppendBytes(dst, r.path)
	dst = avro.AppendLong(dst, r.round)
	dst = avro.AppendLong(dst, int64(r.layout))
	dst = avro.AppendBytes(dst, []byte(r.inexact))
	if flags&hasLookups != 0 {
		dst = avro.AppendBytes(dst, r.pointers)
		dst = avro.AppendBytes(dst, r.fields)
		dst = avro.AppendBytes(dst, []byte(r.texts))
	}
	return append(dst, r.body...)
}

// succeed gives a row's new values the record of where the old ones were published.
func (r *row) succeed(old *row) {
	r.publishedHome, r.path, r.round, r.setAside = old.publishedHome, old.path, old.round, old.setAside
}

// The rowStore holds the rows and their two indexes. Every row that has a path has one entry under its
// publishedHome, and every row has one under each of its pointers. Replay relies on that to restore the indexes.
type rowStore struct {
	store    port.Store
	progress *Progress
	budget   *budget
	homes    *homes

	// These buffers are reused from row to row.
	key, value []byte
}

// get returns a row with the path where it was last published, also if a move did that.
func (s *rowStore) get(rowKey []byte) (r row, found bool) {
	s.key = appendKey(s.key[:0], rowSpace, rowKey)
	r, found = decodeRow(s.store.Get(s.key))
	if len(r.path) > 0 {
		r.path = s.homes.publishedPath(rowKey, &r)
	}
	return r, found
}

func (s *rowStore) put(rowKey []byte, r *row) {
	s.key = appendKey(s.key[:0], rowSpace, rowKey)
	s.value = r.appendTo(s.value[:0])
	s.store.Set(s.key, s.value)
	s.budget.spend(len(s.value))
}

func (s *rowStore) delete(rowKey []byte, r *row) {
	if len(r.path) > 0 {
		s.store.Delete(key(indexSpace, r.publishedHome, rowKey))
	}
	repoint(s.store, rowKey, r.pointers, nil)
	s.store.Delete(key(rowSpace, rowKey))
}

// index enters a row under the home that it names. The caller gives it a path, and puts it.
func (s *rowStore) index(rowKey []byte, r *row) {
	indexed := len(r.path) > 0
	if !indexed || !bytes.Equal(r.home, r.publishedHome) {
		if indexed {
			s.store.Delete(key(indexSpace, r.publishedHome, rowKey))
		}
		s.key = appendKey(s.key[:0], indexSpace, r.home, rowKey)
		s.store.Set(s.key, present)
	}
	r.publishedHome, r.round = r.home, s.progress.Round
}

// indexPointers replaces the entries for a row's old pointers.
func (s *rowStore) indexPointers(rowKey []byte, old, r *row) {
	repoint(s.store, rowKey, old.pointers, r.pointers)
}
