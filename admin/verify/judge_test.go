package verify

import (
	"slices"
	"testing"
)

// The rows below have one column of their own and one array.
func have(value, array uint64, path string, version int64) []stored {
	return []stored{{[]uint64{value, array}, path, version}}
}

func want(value, array uint64, path string, row, derived uint64) *expected {
	return &expected{hashes: []uint64{value, array}, path: path, row: row, derived: derived, witnessed: row != 0}
}

func TestJudge(t *testing.T) {
	for name, c := range map[string]struct {
		// at gives the nth look, from 0.
		at      func(n uint64) look
		verdict verdict
		looks   uint64
	}{
		"equal at once":                                 {func(uint64) look { return look{have(1, 1, "a/", 1), want(1, 1, "a/", 1, 1)} }, agrees, 1},
		"gone from both":                                {func(uint64) look { return look{} }, agrees, 1},
		"always one change behind":                      {func(n uint64) look { return look{have(n, 1, "a/", int64(n)), want(n+1, 1, "a/", n+1, 1)} }, agrees, 2},
		"always changing":                               {func(n uint64) look { return look{have(n, 1, "a/", int64(n)), want(n+9, 1, "a/", n+1, 1)} }, keepsChanging, 4},
		"wrong value":                                   {func(uint64) look { return look{have(2, 1, "a/", 1), want(1, 1, "a/", 1, 1)} }, differs, 2},
		"wrong value in a group that is busy":           {func(n uint64) look { return look{have(2, 1, "a/", 1), want(1, 1, "a/", 1, n)} }, differs, 2},
		"wrong value without a witness":                 {func(uint64) look { return look{have(2, 1, "a/", 1), want(1, 1, "a/", 0, 0)} }, differs, 5},
		"stuck under a busy row":                        {func(n uint64) look { return look{have(0, 1, "a/", 1), want(n+1, 1, "a/", n+1, 1)} }, differs, 5},
		"a value that goes back and forth":              {func(n uint64) look { return look{have(2, 1, "a/", int64(n)), want(1, 1, "a/", n+1, 1)} }, keepsChanging, 4},
		"missing":                                       {func(uint64) look { return look{nil, want(1, 1, "a/", 1, 1)} }, differs, 2},
		"a row that comes and goes, seen in the source": {func(n uint64) look { return look{nil, want(1, 1, "a/", n+1, 1)} }, keepsChanging, 4},
		"extra": {func(uint64) look { return look{have(1, 1, "a/", 1), nil} }, differs, 2},
		"a row that comes and goes, seen in ClickHouse": {func(n uint64) look { return look{have(1, 1, "a/", int64(n)), nil} }, keepsChanging, 4},
		"stale path":                        {func(uint64) look { return look{have(1, 1, "b/", 1), want(1, 1, "a/", 1, 1)} }, differs, 2},
		"a group that is back at each cut":  {func(n uint64) look { return look{have(1, 1, "b/", 1), want(1, 1, "a/", 1, n)} }, keepsChanging, 4},
		"a parent that is absent":           {func(uint64) look { return look{have(1, 1, "b/", 1), want(1, 1, "0/", 1, 1)} }, differs, 5},
		"a link that is absent":             {func(uint64) look { return look{have(1, 2, "a/", 1), want(1, 1, "a/", 1, 1)} }, differs, 5},
		"a link that is absent for a while": {func(n uint64) look { return look{have(1, 2, "a/", 1), want(1, 1+n/3, "a/", 1, 1)} }, agrees, 4},
		"a busy row that is also under a stale path": {func(n uint64) look {
			return look{append(have(n, 1, "a/", int64(n)), have(1, 1, "b/", 1)...), want(n+9, 1, "a/", n+1, 1)}
		}, differs, 2},
	} {
		var h history
		got, looks := undecided, uint64(0)
		for ; got == undecided && looks < 100; looks++ {
			got = h.judge(c.at(looks), 1)
		}
		if got != c.verdict || looks != c.looks {
			t.Errorf("%s: verdict %d after %d looks, want %d after %d", name, got, looks, c.verdict, c.looks)
		}
	}
}

func TestJudgeNamesNothingThatIsOnItsWay(t *testing.T) {
	var h history
	h.judge(look{have(2, 1, "a/", 1), want(1, 2, "b/", 1, 1)}, 1)
	if got := h.judge(look{have(2, 1, "a/", 1), want(1, 3, "c/", 1, 2)}, 1); got != differs || h.kind != wrongValues || !slices.Equal(h.places, []int{0}) {
		t.Fatalf("verdict %d, kind %d, places %v", got, h.kind, h.places)
	}
}
