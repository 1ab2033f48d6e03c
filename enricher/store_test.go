package enricher

import (
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/cockroachdb/pebble/v2"

	"treeline/pkg/control"
)

func mustOpen(t *testing.T, dir string) *store {
	t.Helper()
	s, err := openStore(dir, 1<<20, nil, &disk{log: slog.New(slog.DiscardHandler), report: func(r control.Report) { t.Error(r) }})
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestStoreIsAMapThatForgetsWhatWasNotApplied(t *testing.T) {
	dir, random := t.TempDir(), rand.New(rand.NewPCG(1, 1))
	s := mustOpen(t, dir)
	defer func() { _ = s.close() }()
	model, applied := map[string]string{}, map[string]string{}
	randomKey := func() []byte {
		key := make([]byte, 1+random.IntN(5))
		for i := range key {
			key[i] = []byte{0, 0xfe, 0xff, 'a'}[random.IntN([]int{2, 1, 3, 4, 4}[i])]
		}
		return key
	}
	for step := range 5000 {
		key := randomKey()
		var err error
		switch n := random.IntN(200); {
		case n < 100:
			model[string(key)] = string(rune('A' + step%26))
			s.Set(key, []byte(model[string(key)]))
		case n < 140:
			delete(model, string(key))
			s.Delete(key)
		case n < 150:
			applied, err = maps.Clone(model), s.apply()
		case n == 150:
			clear(model)
			s.Clear()
		case n == 151:
			err = s.close()
			s, model = mustOpen(t, dir), maps.Clone(applied)
		}
		var keys []string
		for k := range s.Scan(nil, []byte{0xff}) {
			keys = append(keys, string(k))
		}
		if err != nil || !slices.Equal(keys, slices.Sorted(maps.Keys(model))) {
			t.Fatalf("step %d: the keys are %q (%v); want %q", step, keys, err, model)
		}
		from := randomKey()
		to := append(slices.Clone(from), 0xff)
		var within []string
		for k := range s.Scan(from, to) {
			if within = append(within, string(k)); random.IntN(20) == 0 { // a scan does not see this, and the next one does
				model[string(k)+"\x00"] = "meanwhile"
				s.Set([]byte(string(k)+"\x00"), []byte("meanwhile"))
			}
		}
		if want := slices.DeleteFunc(keys, func(k string) bool { return k < string(from) || k >= string(to) }); !slices.Equal(within, want) {
			t.Fatalf("step %d: the keys from %q are %q; want %q", step, from, within, want)
		}
		for _, k := range [][]byte{key, randomKey(), randomKey(), randomKey()} {
			if got := string(s.Get(k)); got != model[string(k)] {
				t.Fatalf("step %d: %q is %q; want %q", step, k, got, model)
			}
		}
	}
}

func TestStoreAvoidsADirectoryInUse(t *testing.T) {
	dir := t.TempDir() + "/view"
	first, second := mustOpen(t, dir), mustOpen(t, dir)
	defer func() { _, _ = first.close(), second.close() }()
	if first.dir != dir || second.dir != dir+".1" {
		t.Fatalf("the stores are in %s and %s", first.dir, second.dir)
	}
}

func TestAnAbsentKeyCostsNoWalkOverTombstones(t *testing.T) {
	s := mustOpen(t, t.TempDir())
	defer func() { _ = s.close() }()
	key := func(i int) []byte { return fmt.Appendf(nil, "aa_%04d", i) }
	s.Set(key(9999), []byte{1})
	for i := range 1000 {
		s.Delete(key(i))
	}
	if s.Get(key(0)) != nil || s.Get(key(1)) != nil {
		t.Error("a deleted key has a value")
	}
	if steps := s.span(spanOf(key(0))).getter.Stats().ForwardStepCount[pebble.InternalIterCall]; steps > 2 {
		t.Errorf("the lookup took %d steps", steps)
	}
}
