package producer

import (
	"bytes"
	"encoding/binary"
	"errors"

	"github.com/jackc/pglogrepl"

	"treeline/pkg/event"
)

// postgresEpoch is 2000-01-01, from which the protocol counts microseconds.
const postgresEpoch = 946_684_800_000_000

// cell is one value of a row, on its way to an event.
type cell struct {
	state byte
	text  []byte
}

// A cell's states. The first three are pgoutput's.
const (
	isNull    = 'n'
	isText    = 't'
	isUnknown = 'u' // left out of the stream, as an unchanged TOAST value is
	isMissing = 'm' // the row is older than the column
)

// message is a decoded message of pgoutput's protocol 1. Its slices are reused, and its bytes alias the input.
type message struct {
	kind pglogrepl.MessageType

	// Of Begin and Commit.
	commit, end pglogrepl.LSN
	time        event.Time
	xid         uint32

	relation uint32
	layout   []*pglogrepl.RelationMessageColumn // of Relation; never reused
	old, new []cell
	// truncated lists the relations of Truncate.
	truncated       []uint32
	prefix, content []byte
}

func (m *message) isUpdate() bool { return m.kind == pglogrepl.MessageTypeUpdate }

var errMalformed = errors.New("PostgreSQL sent a malformed replication message")

// decode does the work of pglogrepl.Parse, which allocates for every value and panics on a message that is cut off.
func (m *message) decode(data []byte) error {
	w := wire{rest: data}
	m.kind, m.old, m.new = pglogrepl.MessageType(w.uint(1)), m.old[:0], m.new[:0]
	switch m.kind {
	case pglogrepl.MessageTypeBegin:
		m.commit, m.time, m.xid = pglogrepl.LSN(w.uint(8)), event.Time(w.uint(8)+postgresEpoch), uint32(w.uint(4))
	case pglogrepl.MessageTypeCommit:
		w.take(1)
		m.commit, m.end = pglogrepl.LSN(w.uint(8)), pglogrepl.LSN(w.uint(8))
	case pglogrepl.MessageTypeRelation:
		m.relation, m.layout = uint32(w.uint(4)), nil
		w.name()  // schema
		w.name()  // table
		w.take(1) // replica identity
		for n := w.uint(2); n > 0 && !w.failed; n-- {
			m.layout = append(m.layout, &pglogrepl.RelationMessageColumn{
				Flags: uint8(w.uint(1)), Name: string(w.name()), DataType: uint32(w.uint(4)), TypeModifier: int32(w.uint(4)),
			})
		}
	case pglogrepl.MessageTypeInsert, pglogrepl.MessageTypeUpdate, pglogrepl.MessageTypeDelete:
		m.relation = uint32(w.uint(4))
		tag := w.uint(1)
		if tag == 'K' || tag == 'O' {
			m.old = w.tuple(m.old)
			if m.kind == pglogrepl.MessageTypeDelete {
				break
			}
			tag = w.uint(1)
		}
		m.new = w.tuple(m.new)
		w.failed = w.failed || tag != 'N'
	case pglogrepl.MessageTypeTruncate:
		n := w.uint(4)
		w.take(1) // options
		for m.truncated = m.truncated[:0]; n > 0 && !w.failed; n-- {
			m.truncated = append(m.truncated, uint32(w.uint(4)))
		}
	case pglogrepl.MessageTypeMessage:
		w.take(9) // flags and position
		m.prefix = w.name()
		m.content = w.take(int(w.uint(4)))
	}
	if w.failed {
		return errMalformed
	}
	return nil
}

// wire reads big-endian fields. After the first fault every read gives a zero value.
type wire struct {
	rest   []byte
	failed bool
}

func (w *wire) take(n int) []byte {
	if n < 0 || n > len(w.rest) {
		w.rest, w.failed = nil, true
		return nil
	}
	b := w.rest[:n:n]
	w.rest = w.rest[n:]
	return b
}

func (w *wire) uint(size int) (v uint64) {
	for _, b := range w.take(size) {
		v = v<<8 | uint64(b)
	}
	return v
}

func (w *wire) name() []byte {
	name := w.take(bytes.IndexByte(w.rest, 0))
	w.take(1)
	return name
}

func (w *wire) tuple(cells []cell) []cell {
	for n := w.uint(2); n > 0 && !w.failed; n-- {
		c := cell{state: byte(w.uint(1))}
		switch {
		case c.state == isText && len(w.rest) >= 4:
			c.text = w.take(int(binary.BigEndian.Uint32(w.take(4))))
		case c.state != isNull && c.state != isUnknown:
			w.failed = true
		}
		cells = append(cells, c)
	}
	return cells
}
