package engine

import (
	"slices"

	"treeline/pkg/event"
)

// A lineage says which changes of the view's table its epochs have had. A rebuild reads them all again, and publishes
// those of an earlier epoch without their LSN, so that a user's materialized view can tell them from the new ones.
//
// Each slice has a version for each partition of the table's topic. Applied is never below Inherited.
type lineage struct {
	// Applied is the last change that this epoch or an earlier one has applied.
	Applied []event.Version `json:"Applied"`
	// Inherited is what Applied was when this epoch began. It is nil if nothing is known of the earlier epochs.
	Inherited []event.Version `json:"Inherited,omitempty"`
	// Complete says that no epoch has had a change above Applied. A state that inherits nothing
	// may follow one that was lost, so it is complete only once it has caught up with its inputs.
	Complete bool `json:"Complete"`
}

func newLineage(partitions int32) lineage {
	return lineage{Applied: make([]event.Version, partitions)}
}

// lineageAtCut stands in for the lineage of a state that was stored without one.
func lineageAtCut(p *Progress, partitions int32) lineage {
	return lineage{
		Applied:  slices.Repeat([]event.Version{event.Version(p.Cut)}, int(partitions)),
		Complete: p.Cut != 0 && !p.InHistory(),
	}
}

// successor returns the lineage of the next epoch.
func (l *lineage) successor(partitions int32) lineage {
	if !l.Complete {
		return newLineage(partitions)
	}
	applied := l.Applied
	if len(applied) != int(partitions) { // The table then starts an epoch too, above all of its former versions.
		applied = slices.Repeat([]event.Version{slices.Max(applied)}, int(partitions))
	}
	return lineage{Applied: applied, Inherited: slices.Clone(applied), Complete: true}
}

func (l *lineage) continues() bool { return l.Inherited != nil }

func (l *lineage) record(change origin) {
	l.Applied[change.partition] = max(l.Applied[change.partition], change.version)
}

// publishedLSN returns a change's LSN, or 0 if an earlier epoch has had the change.
func (l *lineage) publishedLSN(change origin, lsn int64) int64 {
	if l.continues() && change.version <= l.Inherited[change.partition] {
		return 0
	}
	return lsn
}
