package event

import (
	"iter"

	"treeline/pkg/avro"
)

// Inexact is the blocks of an Avro map of bytes, without the closing empty block.
type Inexact []byte

// Add appends an entry.
func (m Inexact) Add(name string, text []byte) Inexact {
	return avro.AppendBytes(avro.AppendBytes(avro.AppendLong(m, 1), name), text)
}

// All yields each column's name and text.
func (m Inexact) All() iter.Seq2[[]byte, []byte] {
	return func(yield func(name, text []byte) bool) {
		for r := avro.NewReader(m); len(r.Rest()) > 0; {
			for range r.Count() {
				if !yield(r.Bytes(), r.Bytes()) {
					return
				}
			}
		}
	}
}

func cutInexact(r *avro.Reader) Inexact {
	start := r.Rest()
	for {
		blocks := start[:len(start)-len(r.Rest())]
		n := r.Count()
		if n == 0 {
			return blocks
		}
		for range 2 * n {
			r.Bytes()
		}
	}
}
