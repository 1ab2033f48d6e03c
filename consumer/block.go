package consumer

import (
	"bytes"
	"encoding/binary"
	"io"
	"slices"

	"treeline/pkg/avro"
	"treeline/pkg/column"
	"treeline/pkg/event"
)

// block gathers rows as columns in ClickHouse's Native format. The driver's own
// Append would allocate for each value, and wraps or cuts some in silence.
type block struct {
	columns []vector
	flags   [][]byte // for each array that may be NULL
	rows    int
	widest  int // the size of the largest column

	versions, deleted, partitions          []byte
	inexactEnds, inexactNames, inexactText []byte
	inexactCount                           uint64

	oldPath []byte
}

// vector is one column: an array's offsets, then the null map, then the values.
type vector struct {
	column.Column
	ends, nulls, values []byte
	items               uint64
}

func newBlock(s *event.Schema) *block {
	b := &block{flags: make([][]byte, len(s.Columns))}
	for _, c := range s.Columns {
		b.columns = append(b.columns, vector{Column: c})
	}
	return b
}

// add appends an event's row. A move adds a tombstone at the old path too, one version earlier, so that no reader sees a tie.
func (b *block) add(e *event.Event, fields []column.Field, inexact event.Inexact, partition int32) {
	if len(e.OldPath) > 0 {
		path := fields[0]
		b.oldPath = avro.AppendBytes(append(b.oldPath[:0], avro.Present), e.OldPath)
		fields[0] = b.oldPath
		b.addRow(fields, inexact, e.Version-1, true, partition)
		fields[0] = path
	}
	b.addRow(fields, inexact, e.Version, e.Op == event.Delete, partition)
}

func (b *block) addRow(fields []column.Field, inexact event.Inexact, version event.Version, deleted bool, partition int32) {
	for i, f := range fields {
		v := &b.columns[i]
		if !v.Type.Array {
			v.append(f, v.Nullable)
			b.widest = max(b.widest, len(v.values))
			continue
		}
		for item := range v.Type.Items(f) {
			v.append(item, true)
			v.items++
		}
		b.widest = max(b.widest, len(v.values))
		v.ends = binary.LittleEndian.AppendUint64(v.ends, v.items)
		if v.Nullable {
			b.flags[i] = appendBool(b.flags[i], f.IsNull())
		}
	}
	for name, text := range inexact.All() {
		b.inexactNames, b.inexactText = appendString(b.inexactNames, name), appendString(b.inexactText, text)
		b.inexactCount++
	}
	b.inexactEnds = binary.LittleEndian.AppendUint64(b.inexactEnds, b.inexactCount)
	b.versions = binary.LittleEndian.AppendUint64(b.versions, uint64(version))
	b.deleted = appendBool(b.deleted, deleted)
	b.partitions = binary.LittleEndian.AppendUint32(b.partitions, uint32(partition))
	b.rows++
}

// buffers lists the block's parts in the order of the layout's fields.
func (b *block) buffers() (all []*[]byte) {
	for i := range b.columns {
		all = append(all, &b.columns[i].ends, &b.columns[i].nulls, &b.columns[i].values)
	}
	for i := range b.flags {
		all = append(all, &b.flags[i])
	}
	return append(all, &b.versions, &b.deleted, &b.partitions, &b.inexactEnds, &b.inexactNames, &b.inexactText)
}

// native returns the columns one after another.
func (b *block) native() io.Reader {
	var readers []io.Reader
	for _, buffer := range b.buffers() {
		readers = append(readers, bytes.NewReader(*buffer))
	}
	return io.MultiReader(readers...)
}

func (b *block) sizes() (sizes []int) {
	for _, buffer := range b.buffers() {
		sizes = append(sizes, len(*buffer))
	}
	return sizes
}

// expect makes room for a block like one that had the given sizes. Growing by appends would copy each byte four times.
func (b *block) expect(sizes []int) {
	for i, buffer := range b.buffers()[:len(sizes)] {
		*buffer = slices.Grow(*buffer, sizes[i]+sizes[i]/16)
	}
}

// zeros stands for NULL. A column that is not nullable gets it only in tombstones.
var zeros [32]byte

func (v *vector) append(f column.Field, nullable bool) {
	if nullable {
		v.nulls = appendBool(v.nulls, f.IsNull())
	}
	width := nativeWidth(v.Type)
	if f.IsNull() {
		v.values = append(v.values, zeros[:width]...)
		return
	}
	start := len(v.values)
	switch v.Type.Kind {
	case column.Int16, column.Int32, column.Int64, column.Date, column.Timestamp:
		v.values = binary.LittleEndian.AppendUint64(v.values, uint64(f.Long()))[:start+width]
	case column.FarDate:
		v.values = binary.LittleEndian.AppendUint64(v.values, uint64(f.Long()*86400))
	case column.Bool, column.Float32, column.Float64:
		v.values = append(v.values, f[1:]...)
	case column.UUID:
		id, _ := column.ParseUUID(f.Bytes()) // the producer has checked it
		slices.Reverse(id[:8])
		slices.Reverse(id[8:])
		v.values = append(v.values, id[:]...)
	case column.Decimal:
		digits := f.Bytes()
		for i := range width {
			if i < len(digits) {
				v.values = append(v.values, digits[len(digits)-1-i])
			} else {
				v.values = append(v.values, column.SignByte(digits))
			}
		}
	default:
		v.values = appendString(v.values, f.Bytes())
	}
}

// nativeWidth gives a value's size, or for strings that of the empty one.
func nativeWidth(t column.Type) int {
	switch t.Kind {
	case column.Int16:
		return 2
	case column.Int32, column.Float32, column.Date:
		return 4
	case column.Int64, column.Float64, column.FarDate, column.Timestamp:
		return 8
	case column.UUID:
		return 16
	case column.Decimal:
		switch {
		case t.Precision <= 9:
			return 4
		case t.Precision <= 18:
			return 8
		case t.Precision <= 38:
			return 16
		}
		return 32
	}
	return 1
}

func appendBool(dst []byte, b bool) []byte {
	if b {
		return append(dst, 1)
	}
	return append(dst, 0)
}

func appendString(dst, s []byte) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(s))), s...)
}
