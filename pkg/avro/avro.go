// Package avro appends and reads Avro's binary primitives without allocating.
// Table rows are coded with these; goavro is the reference that tests hold them to.
package avro

import (
	"encoding/binary"
	"errors"
)

// The branches of a ["null", T] union.
const (
	Null    byte = 0
	Present byte = 2
)

// ErrCorrupt reports bytes that are not what their schema describes.
var ErrCorrupt = errors.New("corrupt Avro data")

// AppendLong appends an int or a long.
func AppendLong(dst []byte, v int64) []byte { return binary.AppendVarint(dst, v) }

// AppendBytes appends bytes or a string.
func AppendBytes[T []byte | string](dst []byte, v T) []byte {
	return append(AppendLong(dst, int64(len(v))), v...)
}

// Reader consumes a buffer. After the first fault every read gives a zero
// value, so callers check Err once, at the end. Results alias the buffer.
type Reader struct {
	rest   []byte
	failed bool
}

// NewReader reads from b.
func NewReader(b []byte) Reader { return Reader{rest: b} }

// Rest returns what has not been read.
func (r *Reader) Rest() []byte { return r.rest }

// Fail marks the data as corrupt.
func (r *Reader) Fail() { r.rest, r.failed = nil, true }

// Err returns ErrCorrupt if any read failed.
func (r *Reader) Err() error {
	if r.failed {
		return ErrCorrupt
	}
	return nil
}

// Long reads an int or a long.
func (r *Reader) Long() int64 {
	v, n := binary.Varint(r.rest)
	if n <= 0 {
		r.Fail()
		return 0
	}
	r.rest = r.rest[n:]
	return v
}

// Count reads a length or a block's item count. It refuses one that the
// remaining bytes cannot hold, which bounds every loop over corrupt data.
func (r *Reader) Count() int {
	n := r.Long()
	if n < 0 || n > int64(len(r.rest)) {
		r.Fail()
		return 0
	}
	return int(n)
}

// Fixed reads n bytes, or returns nil if there are fewer.
func (r *Reader) Fixed(n int) []byte {
	if n > len(r.rest) {
		r.Fail()
		return nil
	}
	b := r.rest[:n:n]
	r.rest = r.rest[n:]
	return b
}

// Bytes reads bytes or a string.
func (r *Reader) Bytes() []byte { return r.Fixed(r.Count()) }

// Present reads the branch of a ["null", T] union.
func (r *Reader) Present() bool {
	if len(r.rest) == 0 || r.rest[0]&^Present != 0 {
		r.Fail()
		return false
	}
	present := r.rest[0] == Present
	r.rest = r.rest[1:]
	return present
}
