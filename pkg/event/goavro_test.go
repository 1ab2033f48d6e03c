package event

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/linkedin/goavro/v2"

	"treeline/pkg/avro"
	"treeline/pkg/column"
)

// randomScalar returns one value twice: as PostgreSQL's text, and as goavro's union.
func randomScalar(r *rand.Rand, t column.Type) (text string, native any) {
	n := int64(r.Uint64()) >> r.IntN(64)
	word := []string{"", "NULL", `a,"b\`, "größe", "{x}", strings.Repeat("long ", 40)}[r.IntN(6)]
	switch t.Kind {
	case column.Text, column.Label:
		return word, goavro.Union("string", word)
	case column.RawText:
		return word + "\xff", goavro.Union("bytes", []byte(word+"\xff"))
	case column.Bytes:
		return `\x` + hex.EncodeToString([]byte(word)), goavro.Union("bytes", []byte(word))
	case column.Bool:
		return strconv.FormatBool(n < 0)[:1], goavro.Union("boolean", n < 0)
	case column.Int16:
		return fmt.Sprint(int16(n)), goavro.Union("int", int32(int16(n)))
	case column.Int32:
		return fmt.Sprint(int32(n)), goavro.Union("int", int32(n))
	case column.Int64:
		return fmt.Sprint(n), goavro.Union("long", n)
	case column.Float32:
		f := float32(math.Ldexp(r.NormFloat64(), r.IntN(240)-120))
		return fmt.Sprint(f), goavro.Union("float", f)
	case column.Float64:
		f := math.Ldexp(r.NormFloat64(), r.IntN(2000)-1000)
		return fmt.Sprint(f), goavro.Union("double", f)
	case column.Decimal:
		digits := []string{"0", "-0"}[r.IntN(2)]
		for range r.IntN(t.Precision + 1) {
			digits += fmt.Sprint(r.IntN(10))
		}
		v, _ := new(big.Rat).SetString(fmt.Sprintf("%s.0e-%d", digits, t.Scale))
		return v.FloatString(t.Scale), goavro.Union("bytes.decimal", v)
	case column.UUID:
		id := fmt.Sprintf("%08x-0000-4000-8000-%012x", r.Uint32(), r.Uint64()>>16)
		return id, goavro.Union("string", id)
	case column.Date, column.FarDate:
		day := time.Date(1900, 1, 1+r.IntN(130_000), 0, 0, 0, 0, time.UTC)
		return day.Format(time.DateOnly), goavro.Union("int.date", day)
	}
	at := time.UnixMicro(r.Int64N(8e15) - 2e15).UTC()
	return at.Format("2006-01-02 15:04:05.999999+00"), goavro.Union("long.timestamp-micros", at)
}

func randomValue(r *rand.Rand, t column.Type) (text string, native any) {
	if !t.Array {
		return randomScalar(r, t)
	}
	texts, items := []string{}, []any{}
	for range r.IntN(4) {
		text, item := randomScalar(r, t)
		if text = `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(text) + `"`; r.IntN(5) == 0 {
			text, item = "NULL", nil
		}
		texts, items = append(texts, text), append(items, item)
	}
	return "{" + strings.Join(texts, ",") + "}", goavro.Union("array", items)
}

func randomSchema(r *rand.Rand) *Schema {
	s := &Schema{Format: Format}
	for id := range 1 + r.IntN(8) {
		t := column.Type{Kind: column.Kind(r.IntN(int(column.Timestamp) + 1)), Array: r.IntN(4) == 0}
		if t.Kind == column.Decimal {
			t.Precision = 1 + r.IntN(76)
			t.Scale = r.IntN(t.Precision + 1)
		}
		s.Columns = append(s.Columns, column.Column{ID: id + 1, Name: fmt.Sprint("c", id), Type: t})
	}
	return s
}

func randomEvent(r *rand.Rand, s *Schema) (e Event, fields []column.Field, native map[string]any) {
	lsn, asOf := r.Int64()>>r.IntN(64), r.Int64N(3)
	e = Event{Schema: SchemaID(r.Uint32()), Op: Op(r.IntN(int(Mark) + 1)), Version: Version(r.Int64()), LSN: lsn, Needs: Sequence(asOf)}
	if e.Op == Mark {
		e.LSN, e.Needs, e.Passed, e.AsOf = 0, 0, Sequence(lsn), Time(asOf)
	}
	e.OldPath = []byte("1/22/")[:r.IntN(6)]
	inexact, row := map[string]any{}, map[string]any{}
	for i := range r.IntN(3) {
		e.Inexact, inexact[fmt.Sprint(i)] = e.Inexact.Add(fmt.Sprint(i), []byte("NaN")), []byte("NaN")
	}
	native = map[string]any{
		"op": []string{"INSERT", "UPDATE", "DELETE", "READ", "SWEEP", "MARK"}[e.Op], "version": int64(e.Version), "lsn": lsn,
		"as_of": asOf, "old_path": string(e.OldPath), "inexact": inexact, "row": nil,
	}
	if !e.HasRow() {
		return e, nil, native
	}
	for _, c := range s.Columns {
		text, value := randomValue(r, c.Type)
		field, _ := c.Type.Append(nil, []byte(text))
		if r.IntN(6) == 0 {
			field, value = []byte{avro.Null}, nil
		}
		e.Row, fields, row[c.Name] = append(e.Row, field...), append(fields, field), value
	}
	native["row"] = goavro.Union("treeline.Row", row)
	return e, fields, native
}

func codecOf(t *testing.T, s *Schema) *goavro.Codec {
	t.Helper()
	text, err := s.Avro()
	if err != nil {
		t.Fatal(err)
	}
	if back, err := ParseSchema(text); err != nil || !reflect.DeepEqual(back, s) {
		t.Fatalf("ParseSchema = %+v, %v; want %+v", back, err, s)
	}
	codec, err := goavro.NewCodec(text)
	if err != nil {
		t.Fatal(err)
	}
	return codec
}

func entries(m Inexact) map[string]string {
	all := map[string]string{}
	for name, text := range m.All() {
		all[string(name)] = string(text)
	}
	return all
}

func TestAgreesWithGoavro(t *testing.T) {
	for seed := range uint64(400) {
		r := rand.New(rand.NewPCG(seed, 1))
		s := randomSchema(r)
		codec := codecOf(t, s)
		for range 10 {
			e, fields, native := randomEvent(r, s)
			ours := e.Append(nil)
			// Printed, equal numbers are equal whatever their form in memory.
			if got, rest, err := codec.NativeFromBinary(ours[5:]); err != nil || len(rest) > 0 || fmt.Sprint(got) != fmt.Sprint(native) {
				t.Fatalf("seed %d: goavro reads\n%v, %v; want\n%v", seed, got, err, native)
			}

			theirs, err := codec.BinaryFromNative(ours[:5:5], native)
			if err != nil {
				t.Fatalf("seed %d: %v", seed, err)
			}
			got, err := Decode(theirs)
			if err != nil || !reflect.DeepEqual(entries(got.Inexact), entries(e.Inexact)) {
				t.Fatalf("seed %d: Decode = %+v, %v; want %+v", seed, got, err, e)
			}
			if got.Inexact = e.Inexact; !bytes.Equal(got.Append(nil), ours) { // a map's blocks and order are free
				t.Fatalf("seed %d: Decode = %+v, want %+v", seed, got, e)
			}
			if split, err := s.Split(nil, got.Row); e.HasRow() && (err != nil || !reflect.DeepEqual(split, fields)) {
				t.Fatalf("seed %d: Split = %q, %v; want %q", seed, split, err, fields)
			}
		}
	}
}

func TestOddNamesGetDistinctFields(t *testing.T) {
	s := &Schema{Format: Format, Columns: []column.Column{{ID: -2, Name: "label ids"}}} // a view's array
	for i, name := range []string{"id", "a b", "a-b", "a_b", "9x", "p,q(r)", "größe", "a_b_2", `"%s\`} {
		s.Columns = append(s.Columns, column.Column{ID: i + 1, Name: name})
	}
	want := []string{"label_ids__2", "id", "a_b_2_", "a_b_3", "a_b", "_x_5", "p_q_r__6", "gr__e_7", "a_b_2", "__s__9"}
	if got := s.fieldNames(); !reflect.DeepEqual(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	codecOf(t, s)
}
