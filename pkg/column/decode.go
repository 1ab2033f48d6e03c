package column

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"iter"
	"math"
	"strconv"
	"time"

	"treeline/pkg/avro"
)

// Field is one value coded as the Avro union ["null", T]. An empty Field is NULL.
type Field []byte

// Null is the field for NULL.
var Null = Field{avro.Null}

// IsNull reports whether the value is NULL.
func (f Field) IsNull() bool { return len(f) == 0 || f[0] == avro.Null }

// Cut reads one field of type t.
func (t Type) Cut(r *avro.Reader) Field {
	start := r.Rest()
	if len(start) > 1 && start[0] == avro.Present && !t.Array && t.isLong() { // most fields; Reader.Long would work out the value too
		for i := 1; i < min(len(start), binary.MaxVarintLen64); i++ {
			if start[i] < 0x80 {
				return r.Fixed(i + 1)
			}
		}
	}
	switch {
	case !r.Present():
	case t.Array:
		for n := r.Count(); n > 0; n = r.Count() {
			for range n {
				t.Element().Cut(r)
			}
		}
	case t.Kind == Bool:
		r.Fixed(1)
	case t.Kind == Float32:
		r.Fixed(4)
	case t.Kind == Float64:
		r.Fixed(8)
	case t.isLong():
		r.Long()
	default:
		r.Bytes()
	}
	return start[:len(start)-len(r.Rest())]
}

func (t Type) isLong() bool {
	return t.IsInteger() || t.Kind == Date || t.Kind == FarDate || t.Kind == Timestamp
}

// IsInteger reports whether the type's values, or its elements, are integers.
func (t Type) IsInteger() bool { return t.Kind == Int16 || t.Kind == Int32 || t.Kind == Int64 }

// Items yields the elements of an array that Cut has accepted. NULL has none.
func (t Type) Items(array Field) iter.Seq[Field] {
	return func(yield func(Field) bool) {
		if array.IsNull() {
			return
		}
		r := avro.NewReader(array[1:])
		for n := r.Count(); n > 0; n = r.Count() {
			for range n {
				if !yield(t.Element().Cut(&r)) {
					return
				}
			}
		}
	}
}

// Long returns the value of a field that holds an Avro int or long.
func (f Field) Long() int64 {
	v, _ := binary.Varint(f[1:])
	return v
}

// Bytes returns the value of a field that holds Avro bytes or a string.
func (f Field) Bytes() []byte {
	r := avro.NewReader(f[1:])
	return r.Bytes()
}

// AppendText appends a scalar that is not NULL as text which ClickHouse reads back.
func (t Type) AppendText(dst []byte, f Field) []byte {
	switch t.Kind {
	case Int16, Int32, Int64:
		return strconv.AppendInt(dst, f.Long(), 10)
	case Bool:
		return strconv.AppendBool(dst, f[1] != 0)
	case Float32:
		return strconv.AppendFloat(dst, float64(math.Float32frombits(binary.LittleEndian.Uint32(f[1:]))), 'g', -1, 32)
	case Float64:
		return strconv.AppendFloat(dst, math.Float64frombits(binary.LittleEndian.Uint64(f[1:])), 'g', -1, 64)
	case Decimal:
		return append(dst, decimalText(f.Bytes(), t.Scale)...)
	case Date, FarDate:
		return time.UnixMicro(f.Long()*microsPerDay).UTC().AppendFormat(dst, time.DateOnly)
	case Timestamp:
		return time.UnixMicro(f.Long()).UTC().AppendFormat(dst, "2006-01-02 15:04:05.000000")
	}
	return append(dst, f.Bytes()...)
}

// AppendSource appends a value that is not NULL as text which PostgreSQL, and Append, read back.
func (t Type) AppendSource(dst []byte, f Field) []byte {
	switch {
	case t.Array:
		return t.appendSourceArray(dst, f)
	case t.Kind == Bytes:
		return hex.AppendEncode(append(dst, `\x`...), f.Bytes())
	case t.Kind == Decimal && t.Scale > 0: // the source column may be an integer
		return bytes.TrimSuffix(bytes.TrimRight(t.AppendText(dst, f), "0"), []byte("."))
	}
	return t.AppendText(dst, f)
}
