package verify

import (
	"fmt"
	"hash/maphash"
	"os"
	"sync"

	"treeline/pkg/avro"
)

// pile gathers entries in any order, and gives them back in groups that fit in memory, each with all entries
// of its keys. The two systems sort keys differently, and a view is sorted by path, so no merge could do that.
type pile struct {
	mu    sync.Mutex
	seed  maphash.Seed
	heaps [fanOut]heap
	// file holds the full buffers. It has no name, so it goes with the process.
	file *os.File
	size int64
	err  error
}

type heap struct {
	buffer  []byte
	extents []extent
	bytes   int
}

type extent struct {
	at   int64
	size int
}

// entry is something known about a key. Its slices alias its group.
type entry struct {
	key   []byte
	tag   int
	value []byte
}

const fanOut = 128

// A heap's buffer goes to the file at bufferBytes, and a heap of more than groupBytes is divided again.
var bufferBytes, groupBytes = 32 << 10, 4 << 20

func newPile() *pile { return &pile{seed: maphash.MakeSeed()} }

// add is safe for concurrent use. It keeps a failure for groups to return.
func (p *pile) add(e entry) {
	h := &p.heaps[maphash.Bytes(p.seed, e.key)%fanOut]
	p.mu.Lock()
	defer p.mu.Unlock()
	if h.buffer = avro.AppendBytes(avro.AppendLong(avro.AppendBytes(h.buffer, e.key), int64(e.tag)), e.value); len(h.buffer) < bufferBytes {
		return
	}
	if p.err == nil {
		if err := p.write(h.buffer); err != nil {
			p.err = fmt.Errorf("write a temporary file: %w; set TMPDIR to a writable directory with room for about 50 bytes a row", err)
		}
	}
	h.extents, h.bytes = append(h.extents, extent{p.size, len(h.buffer)}), h.bytes+len(h.buffer)
	p.size += int64(len(h.buffer))
	h.buffer = h.buffer[:0]
}

func (p *pile) write(b []byte) (err error) {
	if p.file == nil {
		if p.file, err = os.CreateTemp("", "treeline-verify-"); err != nil {
			return err
		}
		if err := os.Remove(p.file.Name()); err != nil {
			return err
		}
	}
	_, err = p.file.Write(b)
	return err
}

// failure lets a long pass stop early.
func (p *pile) failure() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.err
}

// groups visits each group once all entries are added. The slice is reused.
func (p *pile) groups(visit func([]entry)) error {
	var entries []entry
	for i := 0; i < fanOut && p.err == nil; i++ {
		h := &p.heaps[i]
		// A heap that is nearly all of the pile has few keys, and dividing it again may never end.
		if h.bytes <= groupBytes || int64(h.bytes) > p.size/2 {
			entries = entries[:0]
			if p.each(h, func(e entry) { entries = append(entries, e) }); p.err == nil {
				visit(entries)
			}
			continue
		}
		part := newPile()
		if p.each(h, part.add); p.err == nil {
			p.err = part.groups(visit)
		}
		part.close()
	}
	return p.err
}

func (p *pile) each(h *heap, visit func(entry)) {
	split := func(b []byte) {
		for r := avro.NewReader(b); len(r.Rest()) > 0; {
			visit(entry{r.Bytes(), int(r.Long()), r.Bytes()})
		}
	}
	for _, e := range h.extents {
		b := make([]byte, e.size)
		if _, err := p.file.ReadAt(b, e.at); err != nil {
			p.err = fmt.Errorf("read a temporary file: %w", err)
			return
		}
		split(b)
	}
	split(h.buffer)
}

func (p *pile) close() {
	if p.file != nil {
		_ = p.file.Close() // nothing in it is needed
	}
}
