package tracking

import (
	"slices"

	"treeline/pkg/event"
	"treeline/pkg/postgres"
)

// Leaf is where rows were stored at the last reading.
type Leaf struct {
	OID      uint32 `json:"oid"`
	File     uint32 `json:"file"`
	Attached string `json:"attached"`
	// Condition is SQL on the key's columns that all rows of a partition meet, or "" until it has been fetched.
	// It is stored because PostgreSQL cannot give it once the partition is gone.
	Condition string `json:"condition"`
	// Refiled says that the partition was seen to get a new file, so that a purge has answered for all its earlier ones.
	Refiled bool `json:"refiled"`
}

// Purge is the removal of rows that have left a partitioned table without an event.
type Purge struct {
	// Leaf is the partition that was dropped, detached or truncated. Its rows' keys meet Condition.
	Leaf      uint32 `json:"leaf"`
	Condition string `json:"condition"`
	// Noticed is a place that the stream must pass first. Only then does the topic have all the keys that the partition held.
	Noticed event.Sequence `json:"noticed"`
}

// compareLeaves finds the changes of rows that make no event, and returns the leaves as they are now. The truncation
// of a plain table does make one; that of a partition does not, and looks like any rewrite.
func (e *evolution) compareLeaves() []Leaf {
	known := make(map[uint32]Leaf, len(e.Leaves))
	for _, leaf := range e.Leaves {
		known[leaf.OID] = leaf
	}
	var leaves []Leaf
	var unread []uint32
	intact, kept := map[uint32]bool{}, 0
	for _, source := range e.relation.Leaves {
		leaf, found := known[source.OID]
		if found && leaf.Attached == source.Attached {
			kept++
			e.missing = source.Missing
			intact[leaf.OID] = leaf.File == source.File || !e.relation.Partitioned()
			e.rewritten = e.rewritten || leaf.File != source.File
			leaf.File, leaf.Refiled = source.File, leaf.Refiled || !intact[leaf.OID]
		} else {
			leaf = Leaf{OID: source.OID, File: source.File, Attached: source.Attached}
		}
		if !intact[leaf.OID] {
			unread = append(unread, leaf.OID)
		}
		leaves = append(leaves, leaf)
	}
	if kept < len(leaves) || kept < len(e.Leaves) {
		for i, source := range e.relation.Leaves {
			if source.Default { // it holds what the others do not
				leaves[i].Condition = ""
			}
		}
	}
	e.purgeAllBut(intact)
	e.keepLoadsOf(intact, unread)
	return leaves
}

// purgeAllBut schedules a purge for each known leaf that is not intact, or else a reload.
func (e *evolution) purgeAllBut(intact map[uint32]bool) {
	lost := slices.DeleteFunc(slices.Clone(e.Leaves), func(leaf Leaf) bool { return intact[leaf.OID] })
	if len(lost) == 0 {
		return
	}
	if len(lost) == len(e.Leaves) || slices.ContainsFunc(lost, func(leaf Leaf) bool { return leaf.Condition == "" }) {
		e.reload = true
		return
	}
	for _, leaf := range lost {
		e.Purges = append(slices.Clip(e.Purges), Purge{Leaf: leaf.OID, Condition: leaf.Condition, Noticed: event.Sequence(e.next())})
	}
}

// keepLoadsOf takes the leaves that are not intact out of the loads of partitions, and queues those that are to be read.
func (e *evolution) keepLoadsOf(intact map[uint32]bool, unread []uint32) {
	lost := func(oid uint32) bool { return !intact[oid] }
	e.NewLeaves = append(slices.DeleteFunc(slices.Clone(e.NewLeaves), lost), unread...)
	if !slices.ContainsFunc(e.Load.Leaves, lost) {
		return
	}
	e.Load.Leaves = slices.DeleteFunc(slices.Clone(e.Load.Leaves), lost)
	if len(e.Load.Leaves) == 0 { // which would stand for all rows
		e.Load = Load{Rows: e.Load.Rows}
	}
}

// keyRenamed reports whether a column of the key has another name than the partitions' conditions know it by.
func (e *evolution) keyRenamed(sightings []sighting) bool {
	return slices.ContainsFunc(sightings, func(s sighting) bool {
		return s.was.Names != nil && s.was.Name() != s.source.Name && slices.Contains(e.relation.PrimaryKey, s.source.Name)
	})
}

func (t *Table) forgetConditions() {
	for i := range t.Leaves {
		t.Leaves[i].Condition = ""
	}
}

// LoadNewLeaves schedules the reading of the new partitions, if there are any and no other load is wanted.
func (t *Table) LoadNewLeaves(notBefore event.Time) {
	if !t.Load.Wanted && len(t.NewLeaves) > 0 {
		t.Load, t.NewLeaves = Load{Wanted: true, NotBefore: notBefore, Leaves: t.NewLeaves}, nil
	}
}

// MayHaveLostRows reports whether rows that transaction xid streams from a partition of r may be gone without an event.
// A known partition's truncation shows as a new file. One that is new to us has nothing to compare with.
func (t *Table) MayHaveLostRows(r *postgres.Relation, oid, xid uint32) bool {
	i := slices.IndexFunc(r.Leaves, func(l postgres.Leaf) bool { return l.OID == oid })
	if i < 0 {
		return true
	}
	leaf := r.Leaves[i]
	if t.Leaves[i].Refiled && !leaf.Default {
		return false
	}
	// A table's first file bears its oid. Its own transaction truncates it within that file.
	return (slices.Contains(t.NewLeaves, oid) || slices.Contains(t.Load.Leaves, oid)) && (leaf.File != oid || int32(leaf.Written-xid) >= 0)
}

// WidenPurge reports whether a partition has a purge pending, and if so adds one that checks every key.
// It is for rows that the partition may have taken under other bounds than those that were stored.
func (t *Table) WidenPurge(oid uint32, next func() event.Version) bool {
	if !slices.ContainsFunc(t.Purges, func(p Purge) bool { return p.Leaf == oid }) {
		return false
	}
	t.Purges = append(t.Purges, Purge{Leaf: oid, Condition: "true", Noticed: event.Sequence(next())})
	return true
}
