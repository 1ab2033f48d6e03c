package tracking

import (
	"fmt"
	"slices"
	"testing"

	"treeline/pkg/postgres"
)

// newPartitioned returns a loaded table with the partitions 1, 2 and 3 and the default one 4, whose conditions are known.
func newPartitioned(t *testing.T) *source {
	s := newSource("v")
	s.Kind, s.Leaves = "p", nil
	for oid := range uint32(4) {
		s.attach(oid + 1)
	}
	s.Leaves[3].Default = true
	s.read(t)
	for i, leaf := range s.table.Leaves {
		s.table.Leaves[i].Condition = fmt.Sprint("in", leaf.OID)
	}
	return s
}

func (s *source) attach(oid uint32) {
	s.Leaves = append(s.Leaves, postgres.Leaf{OID: oid, File: oid, Logged: true, Full: true})
}

func (s *source) detach(oid uint32) {
	s.Leaves = slices.DeleteFunc(s.Leaves, func(l postgres.Leaf) bool { return l.OID == oid })
}

// work lists what is to be done for the partitions.
func (s *source) work() string {
	var conditions []string
	for _, p := range s.table.Purges {
		conditions = append(conditions, p.Condition)
	}
	if s.table.Load.Wanted && len(s.table.Load.Leaves) == 0 {
		return fmt.Sprintf("purge %v, load all from %d", conditions, s.table.Load.Since)
	}
	return fmt.Sprintf("purge %v, load %v", conditions, slices.Concat(s.table.Load.Leaves, s.table.NewLeaves))
}

func TestPartitionsThatLoseRows(t *testing.T) {
	type steps = []func(*source)
	const reload = "purge [], load all from 0"
	var (
		drop     = func(oid uint32) func(*source) { return func(s *source) { s.detach(oid) } }
		truncate = func(s *source) { s.Leaves[0].File += 10 }
		loading  = func(leaves ...uint32) func(*source) {
			return func(s *source) { s.table.Load = Load{Wanted: true, Since: 9, Leaves: leaves} }
		}
		renameKey = func(s *source) { s.rename("id", "key"); s.PrimaryKey = []string{"key"} }
	)
	for name, c := range map[string]struct {
		steps steps
		want  string
	}{
		"dropped":                     {steps{drop(1), drop(2)}, "purge [in1 in2], load []"},
		"truncated":                   {steps{truncate}, "purge [in1], load [1]"},
		"attached again":              {steps{func(s *source) { s.Leaves[1].Attached = "again" }}, "purge [in2], load [2]"},
		"the default one":             {steps{drop(4)}, "purge [in4], load []"},
		"the default, having widened": {steps{drop(1), drop(4)}, reload},
		"one that has just come":      {steps{func(s *source) { s.attach(5) }, drop(5)}, reload},
		"all":                         {steps{func(s *source) { s.Leaves = nil }}, reload},
		"during a load":               {steps{loading(), drop(1)}, "purge [in1], load all from 9"},
		"during its own load":         {steps{loading(1), drop(1)}, "purge [in1], load []"},
		"during a shared load":        {steps{loading(1, 2), drop(1)}, "purge [in1], load [2]"},
		"after a rename of the key":   {steps{renameKey, drop(1)}, reload},
		"before a rename of the key":  {steps{drop(1), renameKey}, reload},
	} {
		s := newPartitioned(t)
		for _, step := range c.steps {
			step(s)
			if err := s.evolve(); err != nil {
				t.Fatal(err)
			}
		}
		if got := s.work(); got != c.want || s.table.Complete() {
			t.Errorf("%s: got %q, complete %v; want %q", name, got, s.table.Complete(), c.want)
		}
	}
}

func TestRowsFromPartitionsThatChanged(t *testing.T) {
	s := newPartitioned(t)
	s.Leaves[0].File += 10
	s.detach(2)
	s.attach(5)
	s.Leaves[3].File += 10
	if err := s.evolve(); err != nil {
		t.Fatal(err)
	}
	for oid, want := range map[uint32]struct{ lost, purged bool }{1: {}, 2: {true, true}, 3: {}, 5: {true, false}, 6: {true, false}} {
		lost := s.table.MayHaveLostRows(&s.Relation, oid, 1000)
		if purged := lost && s.table.WidenPurge(oid, s.next); lost != want.lost || purged != want.purged {
			t.Errorf("partition %d: lost %v, purged %v; want %+v", oid, lost, purged, want)
		}
	}
}
