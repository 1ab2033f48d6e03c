package postgres

import (
	"math"
	"testing"
)

func TestSnapshotAddsOnly(t *testing.T) {
	earlier := Snapshot{Next: 100, Running: []uint32{90}}
	for name, c := range map[string]struct {
		later Snapshot
		own   []uint32
		want  bool
	}{
		"nothing has ended":             {earlier, nil, true},
		"our own has ended":             {Snapshot{101, []uint32{90}}, []uint32{100}, true},
		"another has begun":             {Snapshot{102, []uint32{90, 100}}, []uint32{101}, true},
		"another has ended":             {Snapshot{102, []uint32{90}}, []uint32{101}, false},
		"an old one has ended":          {Snapshot{101, nil}, []uint32{100}, false},
		"ours was counted before":       {Snapshot{101, []uint32{90}}, []uint32{99}, false},
		"ours is running, not another":  {Snapshot{102, []uint32{90, 100}}, []uint32{100}, false},
		"one has ended and one started": {Snapshot{102, []uint32{100}}, []uint32{101}, false},
	} {
		if got := c.later.addsOnly(earlier, c.own); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
	if wrapped := (Snapshot{Next: 5}); !wrapped.Sees(math.MaxUint32) || wrapped.Sees(5) {
		t.Error("a snapshot is wrong about ids that have wrapped around")
	}
}

func TestDescribeOpenTransactions(t *testing.T) {
	got := DescribeAll([]OpenTransaction{{PID: 7, Began: 500_000, Exact: true}, {PID: 8, Began: 60_000_000}, {Began: 61_000_000}}, 62_000_000)
	const want = "pid 7, open for 1m1s and pid 8, open for at least 2s and a prepared transaction, open for at least 1s (see pg_prepared_xacts)"
	if got != want {
		t.Errorf("got %q", got)
	}
}
