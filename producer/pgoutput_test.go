package producer

import (
	"fmt"
	"math"
	"testing"

	"github.com/jackc/pglogrepl"

	"treeline/pkg/event"
)

const (
	sampleLSN   = "\x00\x00\x00\x01\x00\x00\x00\x10"
	sampleTime  = "\x00\x02\xb0\x00\x00\x00\x00\x07"
	sampleOID   = "\x00\x00\x40\x01"
	sampleTuple = "\x00\x04" + "t\x00\x00\x00\x0242" + "n" + "u" + "t\x00\x00\x00\x00"
)

var sampleMessages = []string{
	"B" + sampleLSN + sampleTime + "\x00\x00\x03\x09",
	"C\x00" + sampleLSN + "\x00\x00\x00\x01\x00\x00\x00\x40" + sampleTime,
	"R" + sampleOID + "public\x00t\x00d\x00\x02" + "\x01id\x00\x00\x00\x00\x14\xff\xff\xff\xff" + "\x00a b\x00\x00\x00\x04\x13\x00\x00\x00\x0e",
	"I" + sampleOID + "N" + sampleTuple,
	"U" + sampleOID + "N" + sampleTuple,
	"U" + sampleOID + "K\x00\x01n" + "N" + sampleTuple,
	"D" + sampleOID + "O" + sampleTuple,
	"T\x00\x00\x00\x02\x01" + sampleOID + "\x00\x00\x40\x02",
	"M\x01" + sampleLSN + "treeline\x00\x00\x00\x00\x03123",
}

func TestCutOffMessagesAreRefused(t *testing.T) {
	for _, whole := range sampleMessages {
		var m message
		if err := m.decode([]byte(whole)); err != nil {
			t.Errorf("%q: %v", whole, err)
		}
		needed := len(whole)
		if m.kind == pglogrepl.MessageTypeCommit {
			needed -= len(sampleTime) // which Begin has given
		}
		for n := range needed {
			if m.decode([]byte(whole[:n])) == nil {
				t.Errorf("%q is accepted", whole[:n])
			}
		}
	}
}

func referenceCells(tuple *pglogrepl.TupleData) (cells []cell) {
	if tuple != nil {
		for _, c := range tuple.Columns {
			cells = append(cells, cell{c.DataType, c.Data})
		}
	}
	return cells
}

// referenceMessage decodes with pglogrepl, which panics on some bad input.
func referenceMessage(data []byte) (m message, ok bool) {
	defer func() { _ = recover() }()
	parsed, err := pglogrepl.Parse(data)
	if err != nil {
		return m, false
	}
	m.kind = parsed.Type()
	switch p := parsed.(type) {
	case *pglogrepl.BeginMessage:
		m.commit, m.time, m.xid = p.FinalLSN, event.At(p.CommitTime), p.Xid
	case *pglogrepl.CommitMessage:
		m.commit, m.end = p.CommitLSN, p.TransactionEndLSN
	case *pglogrepl.RelationMessage:
		m.relation, m.layout = p.RelationID, p.Columns
	case *pglogrepl.InsertMessage:
		m.relation, m.new = p.RelationID, referenceCells(p.Tuple)
	case *pglogrepl.UpdateMessage:
		m.relation, m.old, m.new = p.RelationID, referenceCells(p.OldTuple), referenceCells(p.NewTuple)
	case *pglogrepl.DeleteMessage:
		m.relation, m.old = p.RelationID, referenceCells(p.OldTuple)
	case *pglogrepl.TruncateMessage:
		m.truncated = p.RelationIDs
	case *pglogrepl.LogicalDecodingMessage:
		m.prefix, m.content = []byte(p.Prefix), p.Content
	}
	return m, true
}

func printMessage(m message) string {
	var layout []pglogrepl.RelationMessageColumn
	for _, c := range m.layout {
		layout = append(layout, *c)
	}
	m.layout = nil
	return fmt.Sprintf("%+v %+v", m, layout)
}

// FuzzMessage checks that what both decoders accept, they read alike. pglogrepl never
// sees what ours refuses: it allocates whatever a length says, and lets unknown cell states pass.
func FuzzMessage(f *testing.F) {
	for _, m := range sampleMessages {
		f.Add([]byte(m))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var got message
		if got.decode(data) != nil {
			return
		}
		want, ok := referenceMessage(data)
		if got.time < 0 || got.time > math.MaxInt64/1000 { // pglogrepl counts nanoseconds, which overflow
			want.time = got.time
		}
		if ok && printMessage(got) != printMessage(want) {
			t.Fatalf("got %s, want %s", printMessage(got), printMessage(want))
		}
	})
}
