package enricher

import (
	"bytes"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"os"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// store is the local copy of a view's changelog. Writes gather in a batch, which
// is applied only after Kafka has committed them. The first failure is kept, and reported then.
type store struct {
	dir   string
	lock  *pebble.Lock
	db    *pebble.DB
	batch *pebble.Batch
	err   error
}

// openStore takes the first of dir, dir.1, ... that no other process holds, as one that hangs still does.
func openStore(dir string, log *slog.Logger) (*store, error) {
	s := &store{dir: dir}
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
		MemTableSize: 32 << 20,
		CacheSize:    128 << 20, // memtables count against it
		Logger:       pebbleLog{log},
	}
	options.Levels[0].FilterPolicy = bloom.FilterPolicy(10)
	// A file holds one kind of key, by its first byte, so that files of new rows overlap no others.
	options.Experimental.SpanPolicyFunc = func(start []byte) (pebble.SpanPolicy, []byte, error) {
		return pebble.SpanPolicy{}, []byte{start[0] + 1}, nil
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

func (s *store) Get(key []byte) []byte {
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

func (s *store) Set(key, value []byte) { s.check(s.batch.Set(key, value, nil)) }
func (s *store) Delete(key []byte)     { s.check(s.batch.Delete(key, nil)) }
func (s *store) Clear()                { s.check(s.batch.DeleteRange([]byte{0}, []byte{0xff}, nil)) }

func (s *store) Scan(from, to []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		it, err := s.batch.NewIter(&pebble.IterOptions{LowerBound: from, UpperBound: to})
		if s.check(err); err != nil {
			return
		}
		for ok := it.First(); ok && yield(it.Key(), it.Value()); ok = it.Next() {
		}
		s.check(it.Close())
	}
}

// apply makes the batch part of the store, atomically.
func (s *store) apply() error {
	if s.err == nil {
		s.check(s.batch.Commit(pebble.NoSync))
		s.check(s.batch.Close())
		s.batch = s.db.NewIndexedBatch()
	}
	return s.err
}

// close drops the batch, and writes out what was applied so that the next start has little to restore.
func (s *store) close() error {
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
