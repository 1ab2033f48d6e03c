package engine

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestMoveBatchHoldsEachKeyBelowItsLimitOnce(t *testing.T) {
	defer func(bytes int) { moveBatchBytes = bytes }(moveBatchBytes)
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 1))
		moveBatchBytes = 1 + random.IntN(2000)
		var c moveBatch
		want := map[string]bool{}
		for range 300 {
			key := fmt.Sprintf("%03d", random.IntN(200))
			want[key] = true
			if c.add(key); len(c.keys) > 1+2*moveBatchBytes/keyOverhead {
				t.Fatalf("seed %d: %d keys in %d bytes", seed, len(c.keys), moveBatchBytes)
			}
		}
		maps.DeleteFunc(want, func(key string, _ bool) bool { return c.limit != "" && key >= c.limit })
		if c.sort(); len(want) == 0 || !slices.Equal(c.keys, slices.Sorted(maps.Keys(want))) {
			t.Fatalf("seed %d: below %q got %q, want %v", seed, c.limit, c.keys, want)
		}
	}
}
