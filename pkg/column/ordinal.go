package column

import (
	"encoding/binary"
	"math"

	"treeline/pkg/avro"
)

// Ordinal returns what a value sorts by, and its type: an array's length, a float's rank, a UUID's text, or else the value itself.
func (t Type) Ordinal(f Field) (Type, Field) {
	var rank int64
	switch {
	case t.Array:
		for range t.Items(f) {
			rank++
		}
	case t.Kind == UUID:
		return Type{Kind: Text}, f
	case t.Kind != Float32 && t.Kind != Float64:
		return t, f
	case f.IsNull():
	case t.Kind == Float32:
		rank = floatRank(float64(math.Float32frombits(binary.LittleEndian.Uint32(f[1:]))))
	default:
		rank = floatRank(math.Float64frombits(binary.LittleEndian.Uint64(f[1:])))
	}
	if !f.IsNull() {
		f = avro.AppendLong([]byte{avro.Present}, rank)
	}
	return Type{Kind: Int64}, f
}

// floatRank orders floats as PostgreSQL does: -0 equals 0, and NaN is the highest.
func floatRank(f float64) int64 {
	rank := int64(math.Float64bits(math.Abs(f)))
	switch {
	case math.IsNaN(f):
		return math.MaxInt64
	case f < 0:
		return -rank
	}
	return rank
}
