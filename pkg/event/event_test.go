package event

import (
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"

	"treeline/pkg/avro"
	"treeline/pkg/column"
)

var (
	bigint = column.Type{Kind: column.Int64}
	before = &Schema{Columns: []column.Column{
		{ID: 1, Name: "id", Type: bigint, Key: 1}, {ID: 2, Name: "dropped"}, {ID: 3, Name: "a", Type: column.Type{Kind: column.Date}},
		{ID: 4, Name: "b", Type: column.Type{Kind: column.Int64, Array: true}},
	}}
	// after has swapped two names, widened a date, and given the dropped column's name to a new one.
	after = &Schema{Columns: []column.Column{
		{ID: 1, Name: "id", Type: bigint, Key: 1}, {ID: 3, Name: "b", Type: column.Type{Kind: column.FarDate}},
		{ID: 4, Name: "a", Type: column.Type{Kind: column.Int64, Array: true}},
		{ID: 5, Name: "dropped"}, {ID: 6, Name: "tier", Type: bigint, Missing: []byte{2, 6}},
	}}
	sample = Event{
		Schema: 7, Op: Update, Version: 100, LSN: 5, OldPath: []byte("1/"), Row: []byte("\x02\x02" + "\x02\x02x" + "\x02\x08" + "\x02\x02\x02\x12\x00"),
		Inexact: Inexact(nil).Add("dropped", []byte("x")).Add("a", []byte("infinity")),
	}
)

func TestProjection(t *testing.T) {
	p := Project(before, after)
	want := []column.Field{{2, 2}, {2, 8}, {2, 2, 2, 18, 0}, column.Null, {2, 6}}
	if got, err := p.Row(sample.Row); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("Row = %v, %v; want %v", got, err, want)
	}
	if got := entries(p.Inexact(sample.Inexact)); !reflect.DeepEqual(got, map[string]string{"b": "infinity"}) {
		t.Errorf("Inexact = %v", got)
	}
}

func TestDamagedRecordsAreRefused(t *testing.T) {
	whole := sample.Append(nil)
	with := func(i int, b byte) []byte { return slices.Replace(slices.Clone(whole), i, i+1, b) }
	damaged := [][]byte{with(0, 1), with(5, 1), with(5, 2*byte(Mark)), with(5, 2*byte(Mark+1)), append(slices.Clone(whole), 0)}
	for n := range whole {
		damaged = append(damaged, whole[:n])
	}
	for _, value := range damaged {
		e, err := Decode(value)
		if err == nil {
			_, err = before.Split(nil, e.Row)
		}
		if !errors.Is(err, avro.ErrCorrupt) {
			t.Errorf("%q: got %v", value, err)
		}
	}
}

func TestRowPathDoesNotAllocate(t *testing.T) {
	p, value, fields := Project(before, after), make([]byte, 0, 256), make([]column.Field, 0, 8)
	n := testing.AllocsPerRun(10, func() {
		e, errDecode := Decode(sample.Append(value))
		_, errSplit := before.Split(fields, e.Row)
		_, errRow := p.Row(e.Row)
		if p.Inexact(e.Inexact); errDecode != nil || errSplit != nil || errRow != nil {
			t.Fatal(errDecode, errSplit, errRow)
		}
	})
	if n != 0 {
		t.Errorf("%v allocations for a row", n)
	}
}

func TestGap(t *testing.T) {
	for name, c := range map[string]struct {
		gap            Gap
		op             Op
		version, epoch Version
		want           Gap
	}{
		"none":                         {0, Update, 50, 1, 0},
		"the next record ends it":      {Lost, Update, 50, 1, 50},
		"a sweep cannot end it":        {Lost, Sweep, 50, 1, Lost},
		"a mark does not heal":         {50, Mark, 90, 1, 50},
		"a load that began before":     {50, Sweep, 49, 1, 50},
		"a load that began at its end": {50, Sweep, 50, 1, 0},
		"an epoch from before":         {50, Read, 90, 49, 50},
		"an epoch from after":          {50, Read, 90, 51, 0},
	} {
		if got := c.gap.After(&Event{Op: c.op, Version: c.version}, Epoch(c.epoch)); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}

func TestPartitionNeverChanges(t *testing.T) {
	if got := Partition([]byte("123456789"), 251); got != 0xcbf43926%251 {
		t.Errorf("got %d", got)
	}
}

func TestParseSchemaRefuses(t *testing.T) {
	for text, want := range map[string]string{
		`"string"`:                  "unknown schema",
		`{"type":"record"}`:         "unknown schema",
		`{"treeline":{"format":2}}`: "upgrade Treeline",
		`{"treeline":{"format":1,"columns":[{"type":{"kind":99}}]}}`: "upgrade Treeline",
	} {
		if _, err := ParseSchema(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", text, err)
		}
	}
}
