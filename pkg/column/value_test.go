package column

import (
	"bytes"
	"strings"
	"testing"

	"treeline/pkg/avro"
)

func of(k Kind) Type      { return Type{Kind: k} }
func arrayOf(k Kind) Type { return Type{Kind: k, Array: true} }
func decimal(precision, scale int) Type {
	return Type{Kind: Decimal, Precision: precision, Scale: scale}
}

const (
	null     = "<null>"
	someUUID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
)

var nines = strings.Repeat("9", 76)

var values = []struct {
	Type
	text, want string
	fit        Fit
}{
	{of(Int16), "-32768", "-32768", Exact},
	{of(Int16), "32768", null, Unfit},
	{of(Int32), "2147483648", null, Unfit},
	{of(Int64), "-9223372036854775808", "-9223372036854775808", Exact},
	{of(Int64), "", null, Unfit},
	{of(Bool), "t", "true", Exact},
	{of(Bool), "f", "false", Exact},
	{of(Bool), "maybe", null, Unfit},

	{of(Float64), "NaN", "NaN", Exact},
	{of(Float64), "Infinity", "+Inf", Exact},
	{of(Float32), "-Infinity", "-Inf", Exact},
	{of(Float64), "-0", "-0", Exact},
	{of(Float64), "0.30000000000000004", "0.30000000000000004", Exact},
	{of(Float64), "5e-324", "5e-324", Exact},
	{of(Float32), "3.4028235e+38", "3.4028235e+38", Exact},
	{of(Float32), "1e+60", null, Unfit},

	{decimal(8, 2), "-999999.99", "-999999.99", Exact},
	{decimal(8, 2), "1.28", "1.28", Exact},
	{decimal(8, 2), "-1.29", "-1.29", Exact},
	{decimal(8, 2), "0", "0.00", Exact},
	{decimal(8, 2), "1.500", "1.50", Exact},
	{decimal(8, 2), "1.005", null, Unfit},
	{decimal(8, 2), "1000000", null, Unfit},
	{decimal(8, 2), "NaN", null, Unfit},
	{decimal(20, 2), "-Infinity", null, Unfit},
	{decimal(8, 2), ".", null, Unfit},
	{decimal(5, 0), "99900", "99900", Exact},
	{decimal(5, 5), "0.00099", "0.00099", Exact},
	{decimal(76, 0), nines, nines, Exact},
	{decimal(76, 76), "-0." + nines, "-0." + nines, Exact},
	{of(Text), "1" + strings.Repeat("0", 60), "1" + strings.Repeat("0", 60), Exact},
	{of(Text), "0." + strings.Repeat("0", 49) + "1", "0." + strings.Repeat("0", 49) + "1", Exact},

	{of(Timestamp), "2024-02-29 23:59:59.5+00", "2024-02-29 23:59:59.500000", Exact},
	{of(Timestamp), "1969-12-31 23:59:59.999999", "1969-12-31 23:59:59.999999", Exact},
	{of(Timestamp), "0001-01-01 00:00:00", "0001-01-01 00:00:00.000000", Exact},
	{of(Timestamp), "infinity", "9999-12-31 23:59:59.999999", Nearest},
	{of(Timestamp), "294276-12-31 23:59:59+00", "9999-12-31 23:59:59.999999", Nearest},
	{of(Timestamp), "-infinity", "0001-01-01 00:00:00.000000", Nearest},
	{of(Timestamp), "0300-06-01 00:00:00+00 BC", "0001-01-01 00:00:00.000000", Nearest},
	{of(Timestamp), "2024-01-01 00:00:00+05:45", null, Unfit},
	{of(Date), "1900-01-01", "1900-01-01", Exact},
	{of(Date), "2299-12-31", "2299-12-31", Exact},
	{of(Date), "1899-12-31", "1900-01-01", TooFar},
	{of(Date), "2300-01-01", "2299-12-31", TooFar},
	{of(Date), "infinity", "2299-12-31", Nearest},
	{of(Date), "0300-06-01 BC", "1900-01-01", Nearest},
	{of(Date), "2024-01-01 12:00:00", null, Unfit},
	{of(FarDate), "0001-01-01", "0001-01-01", Exact},
	{of(FarDate), "5874897-12-31", "9999-12-31", Nearest},
	// A text column that was given a date's type can hold anything.
	{of(Date), "2023-02-29", null, Unfit},
	{of(Date), "0000-00-00", null, Unfit},
	{of(Timestamp), "2024-01-01 10:61:00", null, Unfit},
	{of(Date), "to be re-planned", null, Unfit},
	{of(Date), "Vancouver BC", null, Unfit},

	{of(Bytes), `\x00ff5c`, "\x00\xff\\", Exact},
	{of(Bytes), `\x`, "", Exact},
	{of(Bytes), `\000`, null, Unfit},
	{of(UUID), someUUID, someUUID, Exact},
	{of(UUID), strings.ToUpper(someUUID), someUUID, Exact},
	{of(UUID), "g" + someUUID[1:], null, Unfit},
	{of(Text), "", "", Exact},
	{of(Text), "null", "null", Exact},
	{of(Text), `{"k": 9007199254740993}`, `{"k": 9007199254740993}`, Exact},
	{of(Text), "24:00:00", "24:00:00", Exact},
	{of(Text), "-1 mons +2 days", "-1 mons +2 days", Exact},
	{of(RawText), "gr\xf6\xdfe", "gr\xf6\xdfe", Exact},

	{arrayOf(Int64), "{}", "[]", Exact},
	{arrayOf(Int64), "{1,NULL,-3}", "[1|<null>|-3]", Exact},
	{arrayOf(Text), `{NULL,"NULL","","k,\"l"}`, `[<null>|NULL||k,"l]`, Exact},
	{arrayOf(Text), `{"{a}","\\","\\\\"}`, `[{a}|\|\\]`, Exact},
	{arrayOf(Text), "[5:6]={x,y}", "[x|y]", Nearest},
	{arrayOf(Int32), "{{1,2},{3,4}}", null, Unfit},
	{arrayOf(Int32), "[0:0][1:1]={{1}}", null, Unfit},
	{arrayOf(Label), `{open,"on hold"}`, "[open|on hold]", Exact},
	{arrayOf(Bytes), `{"\\x41"}`, "[A]", Exact},
	{arrayOf(Timestamp), `{"2024-01-01 00:00:00+00"}`, "[2024-01-01 00:00:00.000000]", Exact},
	{arrayOf(Date), "{infinity,2300-01-01}", "[2299-12-31|2299-12-31]", TooFar},
	{Type{Kind: Decimal, Precision: 3, Scale: 1, Array: true}, "{1.5,NaN}", "[1.5|<null>]", Nearest},
}

func show(t Type, f Field) string {
	if f.IsNull() {
		return null
	}
	if !t.Array {
		return string(t.AppendText(nil, f))
	}
	var items []string
	for item := range t.Items(f) {
		items = append(items, show(t.Element(), item))
	}
	return "[" + strings.Join(items, "|") + "]"
}

func TestAppend(t *testing.T) {
	for _, c := range values {
		field, fit := c.Append(nil, []byte(c.text))
		if got := show(c.Type, field); got != c.want || fit != c.fit {
			t.Errorf("%s %q: got %q with fit %d, want %q with fit %d", c.ClickHouse(false), c.text, got, fit, c.want, c.fit)
		}
	}
}

func TestAppendDoesNotAllocate(t *testing.T) {
	buffer := make([]byte, 0, 256)
	for _, c := range values {
		if c.fit != Exact || c.Array && strings.Contains(c.text, `\`) {
			continue
		}
		text := []byte(c.text)
		if n := testing.AllocsPerRun(10, func() { c.Append(buffer, text) }); n != 0 {
			t.Errorf("%s %q: %v allocations", c.ClickHouse(false), c.text, n)
		}
	}
}

// FuzzValue checks that any text gives exactly one field, and that its texts and its RowBinary give the same field again.
func FuzzValue(f *testing.F) {
	for _, c := range values {
		f.Add(uint8(c.Kind), uint8(c.Precision), uint8(c.Scale), c.Array, []byte(c.text))
	}
	f.Fuzz(func(t *testing.T, kind, precision, scale uint8, array bool, text []byte) {
		typ := Type{Kind: Kind(kind), Precision: int(precision), Scale: int(scale), Array: array}
		if !typ.Valid() {
			return
		}
		row, fit := typ.Append([]byte("before"), text)
		field, kept := bytes.CutPrefix(row, []byte("before"))
		r := avro.NewReader(field)
		if typ.Cut(&r); !kept || r.Err() != nil || len(r.Rest()) > 0 || Field(field).IsNull() != (fit == Unfit) {
			t.Fatalf("got %q with fit %d; Cut leaves %q, %v", row, fit, r.Rest(), r.Err())
		}
		shown := show(typ, field)
		if fit != Unfit {
			binary := avro.NewReader(typ.AppendBinary(nil, field, false))
			if again := typ.CutBinary(nil, &binary); !bytes.Equal(again, field) || binary.Err() != nil || len(binary.Rest()) > 0 {
				t.Fatalf("%q comes back from RowBinary as %q, leaving %q, %v", field, again, binary.Rest(), binary.Err())
			}
			source := typ.AppendSource(nil, field)
			if again, _ := typ.Append(nil, source); !bytes.Equal(again, field) {
				t.Fatalf("%q is %q to PostgreSQL, which gives %q", field, source, again)
			}
		}
		if fit != Exact || array || typ.Kind == Bytes {
			return
		}
		if again, _ := typ.Append(nil, []byte(shown)); !bytes.Equal(again, field) {
			t.Fatalf("%q reads back as %q, which gives %q", field, shown, again)
		}
	})
}
