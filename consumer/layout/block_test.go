package layout

import (
	"slices"
	"testing"

	"treeline/pkg/column"
	"treeline/pkg/config"
	"treeline/pkg/event"
)

func TestMoveAddsABlankTombstoneOneVersionEarlier(t *testing.T) {
	schema := &event.Schema{Columns: []column.Column{{Name: column.ViewPath, Key: 1}, {Name: "n", Type: column.Type{Kind: column.Int16}, Nullable: true}}}
	b := NewBlock(schema)
	b.Add(&event.Event{Op: event.Update, Version: 9, OldPath: []byte("1/")}, []column.Field{column.Field("\x02\x042/"), {2, 3}}, nil, 5)
	const pad = "\x00\x00\x00\x00\x00\x00\x00"
	want := "\x021/\x022/" + "\x01\x00" + "\x00\x00\xfe\xff" + // paths, null map, values
		"\x08" + pad + "\x09" + pad + "\x01\x00" + // versions, deleted
		"\x05\x00\x00\x00\x05\x00\x00\x00" + "\x00" + pad + "\x00" + pad // partitions, empty maps
	var got []byte
	for _, c := range b.Native(New(schema, config.Target{View: true})) {
		got = append(got, slices.Concat(c.Parts...)...)
	}
	if string(got) != want || b.rows != 2 {
		t.Errorf("got %d rows, %q; want %q", b.rows, got, want)
	}
}

// FuzzEvent checks that a record which decodes gives each column of a block the same number of rows.
func FuzzEvent(f *testing.F) {
	schema := &event.Schema{Columns: []column.Column{{ID: 1, Name: column.ViewPath}}}
	row := []byte("\x02\x041/")
	for kind, text := range []string{
		column.Text: "a", column.Bytes: `\x00`, column.Bool: "t", column.Int16: "1", column.Int32: "2", column.Int64: "3",
		column.Float32: "4", column.Float64: "5", column.Decimal: "-6.5", column.UUID: "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11",
		column.Date: "2024-01-01", column.FarDate: "0100-01-01", column.Timestamp: "2024-01-01 00:00:00",
	} {
		for array, text := range []string{text, "{NULL," + text + "}"} {
			t := column.Type{Kind: column.Kind(kind), Precision: 20, Scale: 2, Array: array == 1}
			schema.Columns = append(schema.Columns, column.Column{ID: len(schema.Columns) + 1, Name: "c", Type: t, Nullable: true})
			row, _ = t.Append(row, []byte(text))
		}
	}
	for _, e := range []event.Event{
		{Op: event.Update, Version: 2, OldPath: []byte("2/"), Inexact: event.Inexact(nil).Add("c", []byte("NaN")), Row: row},
		{Op: event.Delete, Row: make([]byte, len(schema.Columns))},
		{Op: event.Mark, AsOf: 1},
	} {
		f.Add(e.Append(nil))
	}

	f.Fuzz(func(t *testing.T, value []byte) {
		e, err := event.Decode(value)
		if err != nil || !e.HasRow() {
			return
		}
		projection := event.Project(schema, schema)
		fields, err := projection.Row(e.Row)
		if err != nil {
			return
		}
		b := NewBlock(schema)
		b.Add(&e, fields, projection.Inexact(e.Inexact), 0)
		for _, v := range b.columns[1:] {
			want := b.rows
			if v.Type.Array {
				want = int(v.items)
			}
			fixedWidth := v.Type.Kind >= column.Bool
			if len(v.nulls) != want || fixedWidth && len(v.values) != want*len(v.Type.Element().AppendBinary(nil, column.Null, false)) || v.Type.Array && len(v.ends) != 8*b.rows {
				t.Fatalf("with %d rows, a column is %+v", b.rows, v)
			}
		}
	})
}
