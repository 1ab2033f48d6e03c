// Package event owns what travels on the table and view topics: events, their
// versions, their Avro form and the schemas that describe them.
package event

import (
	"encoding/binary"
	"hash/crc32"
	"time"

	"treeline/pkg/avro"
)

// Version orders changes. It is a time in microseconds, pushed forward so that it strictly rises.
type Version int64

// At returns the version that stands for t.
func At(t time.Time) Version { return Version(t.UnixMicro()) }

// Next returns the version after v, for something that happened at cause.
func (v Version) Next(cause Version) Version { return max(v+1, cause) }

// Op says what an event is.
type Op uint8

// The operations, in the order of the Avro enum.
const (
	Insert Op = iota
	Update
	// Delete has a row that holds only the key.
	Delete
	// Read is a row from a snapshot.
	Read
	// Sweep says that this partition's rows older than its version are gone.
	Sweep
	// Mark lies between source transactions. The producer sends each one to every partition of every table.
	Mark
)

// SchemaID is a schema's number in the registry.
type SchemaID uint32

// Event is one record's value. Its byte slices alias the record.
type Event struct {
	Schema  SchemaID
	Op      Op
	Version Version
	// LSN is where the source transaction committed.
	LSN int64
	// AsOf, on a mark, says that everything committed before this source time
	// has been sent. It is 0 when there is nothing new to promise, as during a load.
	AsOf Version
	// OldPath, on a view's event, is the path that the row leaves.
	OldPath []byte
	// Inexact is an Avro map from column name to PostgreSQL's text, for each value that its column does not hold exactly.
	Inexact Inexact
	// Row is the Avro record of the columns. Sweeps and marks have none.
	Row []byte
}

// HasRow reports whether the event carries a row.
func (e *Event) HasRow() bool { return e.Op < Sweep }

// Append appends the event in the Confluent wire format.
func (e *Event) Append(dst []byte) []byte {
	dst = binary.BigEndian.AppendUint32(append(dst, 0), uint32(e.Schema))
	dst = avro.AppendLong(dst, int64(e.Op))
	dst = avro.AppendLong(dst, int64(e.Version))
	dst = avro.AppendLong(dst, e.LSN)
	dst = avro.AppendLong(dst, int64(e.AsOf))
	dst = avro.AppendBytes(dst, e.OldPath)
	dst = append(append(dst, e.Inexact...), 0)
	if !e.HasRow() {
		return append(dst, avro.Null)
	}
	return append(append(dst, avro.Present), e.Row...)
}

// Decode reads an event. Schema.Split reads its row.
func Decode(value []byte) (Event, error) {
	if len(value) < 5 || value[0] != 0 {
		return Event{}, avro.ErrCorrupt
	}
	r := avro.NewReader(value[5:])
	op := r.Long()
	e := Event{
		Schema: SchemaID(binary.BigEndian.Uint32(value[1:])), Op: Op(op),
		Version: Version(r.Long()), LSN: r.Long(), AsOf: Version(r.Long()), OldPath: r.Bytes(), Inexact: cutInexact(&r),
	}
	if op < 0 || op > int64(Mark) || r.Present() != e.HasRow() {
		r.Fail()
	}
	e.Row = r.Rest()
	return e, r.Err()
}

// ControlKey returns the record key of sweeps or of marks, so that compaction
// keeps the last of each. Row keys start with avro.Present and cannot collide.
func ControlKey(op Op) []byte {
	if op == Sweep {
		return []byte("sweep")
	}
	return []byte("mark")
}

// Partition places a row's key. Stored topics depend on it.
func Partition(key []byte, partitions int32) int32 {
	return int32(crc32.ChecksumIEEE(key) % uint32(partitions))
}
