package avro

import (
	"errors"
	"math"
	"testing"
)

func TestLong(t *testing.T) {
	for v, coded := range map[int64]string{
		0: "\x00", -1: "\x01", 1: "\x02", -64: "\x7f", 64: "\x80\x01",
		math.MinInt64: "\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01",
	} {
		r := NewReader([]byte(coded))
		if got, back := AppendLong(nil, v), r.Long(); string(got) != coded || back != v || r.Err() != nil {
			t.Errorf("%d is coded as %q, want %q, which reads as %d, %v", v, got, coded, back, r.Err())
		}
	}
}

func TestCorruptDataFailsForGood(t *testing.T) {
	for name, c := range map[string]struct {
		data string
		read func(*Reader)
	}{
		"cut-off long":    {"\x80", func(r *Reader) { r.Long() }},
		"overlong long":   {"\xff\xff\xff\xff\xff\xff\xff\xff\xff\x7f\x02", func(r *Reader) { r.Long() }},
		"negative length": {"\x01\x02", func(r *Reader) { r.Bytes() }},
		"excess count":    {"\x04\x02", func(r *Reader) { r.Count() }},
		"short fixed":     {"\x02", func(r *Reader) { r.Fixed(2) }},
		"third branch":    {"\x04\x02", func(r *Reader) { r.Present() }},
		"no branch":       {"", func(r *Reader) { r.Present() }},
	} {
		r := NewReader([]byte(c.data))
		if c.read(&r); !errors.Is(r.Err(), ErrCorrupt) || r.Long() != 0 {
			t.Errorf("%s: Err = %v, with %q left", name, r.Err(), r.Rest())
		}
	}
}
