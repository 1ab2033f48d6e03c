package enricher

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"os"
	"slices"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"

	"treeline/pkg/config"
)

// store is the local copy of a task's changelog. Writes gather in a batch, which
// is applied only after Kafka has committed them. The first failure is kept, and reported then.
type store struct {
	dir   string
	lock  *pebble.Lock
	db    *pebble.DB
	batch *pebble.Batch
	err   error
	lanes map[lane]*laneState
}

// lane is the first three bytes of a key. Its keys are of one kind and, for rows and links, of one partition, so they mostly come in order.
type lane [3]byte

func laneOf(key []byte) (l lane) {
	copy(l[:], key)
	return l
}

// end returns the first key after the lane. No key starts with 0xff.
func (l lane) end() []byte {
	return binary.BigEndian.AppendUint32(nil, binary.BigEndian.Uint32([]byte{0, l[0], l[1], l[2]})+1)[1:]
}

// laneState speeds up the reading of a lane. All of it can be lost.
type laneState struct {
	// last, once known, is a key that none of the lane's exceeds. Looking up a new row then costs nothing.
	last      []byte
	lastKnown bool
	// An iterator finds a key just after the one before in a fraction of the time, but sees no later write.
	// The getter is opened at the second Get after a write. The scanner is left over from a Scan.
	getter, scanner *pebble.Iterator
	gets, writes    int
}

// memTableBytes is less for a shortcut, whose entries are small.
func memTableBytes(t config.Target) int64 {
	if t.Of != "" {
		return 8 << 20
	}
	return 16 << 20
}

// newCache serves all of a process's stores. Each one's two memtables count against it.
func newCache(targets map[string]config.Target) *pebble.Cache {
	size := int64(48 << 20)
	for _, t := range targets {
		size += 2 * memTableBytes(t)
	}
	return pebble.NewCache(size)
}

// openStore takes the first of dir, dir.1, ... that no other process holds, as one that hangs still does.
func openStore(dir string, memTable int64, cache *pebble.Cache, log *slog.Logger) (*store, error) {
	s := &store{dir: dir, lanes: map[lane]*laneState{}}
	for n := 1; s.lock == nil; n++ {
		err := os.MkdirAll(s.dir, 0o700)
		if err == nil {
			if s.lock, err = pebble.LockDirectory(s.dir, vfs.Default); err != nil && n < 8 {
				s.dir, err = fmt.Sprintf("%s.%d", dir, n), nil
			}
		}
		if err != nil {
			return nil, fmt.Errorf("use state_dir: %w; name a directory that this user can write to", err)
		}
	}
	options := &pebble.Options{
		Lock:         s.lock,
		DisableWAL:   true, // the changelog is the log
		MemTableSize: uint64(memTable),
		Cache:        cache,
		Logger:       pebbleLog{log},
		// The indexes are written all over, so each compaction rewrites them whole. These make it rarer.
		L0CompactionThreshold: 12, L0StopWritesThreshold: 36,
	}
	options.Levels[0].FilterPolicy = bloom.FilterPolicy(10)
	// Rows are read one at a time from all over, so a read should inflate no block and search one index.
	options.Levels[0].IndexBlockSize = 256 << 10
	options.Levels[0].Compression = func() *sstable.CompressionProfile { return sstable.NoCompression }
	// A file holds one lane, so that files of new rows overlap no others and are never rewritten.
	options.Experimental.SpanPolicyFunc = func(start []byte) (pebble.SpanPolicy, []byte, error) {
		return pebble.SpanPolicy{}, laneOf(start).end(), nil
	}
	var err error
	if s.db, err = pebble.Open(s.dir, options); err != nil {
		return nil, errors.Join(s.explain(err), s.lock.Close())
	}
	s.batch = s.db.NewIndexedBatch()
	return s, nil
}

func (s *store) explain(err error) error {
	return fmt.Errorf("local state in %s: %w; if it is damaged, delete it and it will be restored", s.dir, err)
}

func (s *store) check(err error) {
	if err != nil && s.err == nil {
		s.err = s.explain(err)
	}
}

func (s *store) lane(l lane) *laneState {
	if s.lanes[l] == nil {
		s.lanes[l] = new(laneState)
	}
	return s.lanes[l]
}

func (s *store) iterator(from, to []byte) *pebble.Iterator {
	it, err := s.batch.NewIter(&pebble.IterOptions{LowerBound: from, UpperBound: to})
	s.check(err)
	return it
}

func (s *store) Get(key []byte) []byte {
	if l := laneOf(key); len(key) > len(l) {
		state := s.lane(l)
		if !state.lastKnown {
			state.last, state.lastKnown = s.lastOf(l), true
		}
		if bytes.Compare(key, state.last) > 0 {
			return nil
		}
		if state.gets++; state.gets == 2 {
			state.getter = s.iterator(slices.Clone(l[:]), l.end())
		}
		if it := state.getter; it != nil {
			if it.SeekPrefixGE(key) { // the prefix is the whole key. SeekGE would walk over any tombstones that follow.
				return bytes.Clone(it.Value())
			}
			s.check(it.Error())
			return nil
		}
	}
	value, closer, err := s.batch.Get(key)
	if errors.Is(err, pebble.ErrNotFound) {
		return nil
	}
	if s.check(err); err != nil {
		return nil
	}
	defer func() { s.check(closer.Close()) }()
	return bytes.Clone(value)
}

func (s *store) lastOf(l lane) (last []byte) {
	it := s.iterator(l[:], l.end())
	if it == nil {
		return nil
	}
	if it.Last() {
		last = bytes.Clone(it.Key())
	}
	s.check(it.Close())
	return last
}

// outdate drops a lane's iterators.
func (s *store) outdate(state *laneState) {
	for _, it := range [...]*pebble.Iterator{state.getter, state.scanner} {
		if it != nil {
			s.check(it.Close())
		}
	}
	state.getter, state.scanner, state.gets = nil, nil, 0
	state.writes++
}

func (s *store) outdateAll() {
	for _, state := range s.lanes {
		s.outdate(state)
	}
}

func (s *store) Set(key, value []byte) {
	state := s.lane(laneOf(key))
	if state.lastKnown && bytes.Compare(key, state.last) > 0 {
		state.last = append(state.last[:0], key...)
	}
	s.outdate(state)
	s.check(s.batch.Set(key, value, nil))
}

func (s *store) Delete(key []byte) {
	s.outdate(s.lane(laneOf(key)))
	s.check(s.batch.Delete(key, nil))
}

// Clear deletes lane by lane. One range over all would be cut into a file for each possible lane.
func (s *store) Clear() {
	s.outdateAll()
	it, err := s.batch.NewIter(nil)
	if s.check(err); err != nil {
		return
	}
	for ok := it.First(); ok; ok = it.SeekGE(laneOf(it.Key()).end()) {
		s.check(s.batch.DeleteRange(it.Key(), laneOf(it.Key()).end(), nil))
	}
	s.check(it.Close())
}

func (s *store) Scan(from, to []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		// Only a scan within one lane can tell that its iterator is current.
		state := new(laneState)
		l := laneOf(from)
		inLane := len(from) > len(l) && l == laneOf(to)
		if inLane {
			state = s.lane(l)
		}
		it, writes := state.scanner, state.writes
		if state.scanner = nil; it != nil {
			it.SetBounds(from, to)
		} else if it = s.iterator(from, to); it == nil {
			return
		}
		for ok := it.SeekGE(from); ok && yield(it.Key(), it.Value()); ok = it.Next() {
		}
		if s.check(it.Error()); inLane && state.writes == writes && state.scanner == nil {
			state.scanner = it
		} else {
			s.check(it.Close())
		}
	}
}

// apply makes the batch part of the store, atomically.
func (s *store) apply() error {
	if s.outdateAll(); s.err == nil {
		s.check(s.batch.Commit(pebble.NoSync))
		s.check(s.batch.Close())
		s.batch = s.db.NewIndexedBatch()
	}
	return s.err
}

// close drops the batch, and writes out what was applied so that the next start has little to restore.
func (s *store) close() error {
	s.outdateAll()
	return errors.Join(s.batch.Close(), s.db.Flush(), s.db.Close(), s.lock.Close())
}

type pebbleLog struct{ log *slog.Logger }

func (l pebbleLog) Infof(format string, args ...any)  { l.log.Debug(fmt.Sprintf(format, args...)) }
func (l pebbleLog) Errorf(format string, args ...any) { l.log.Error(fmt.Sprintf(format, args...)) }

// Fatalf must not return.
func (l pebbleLog) Fatalf(format string, args ...any) {
	l.Errorf(format, args...)
	os.Exit(1)
}
