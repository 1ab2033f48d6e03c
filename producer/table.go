package producer

import (
	"time"

	"treeline/pkg/config"
	"treeline/pkg/control"
	"treeline/pkg/event"
	"treeline/pkg/postgres"
	"treeline/pkg/tracking"
)

// table is a table's checkpointed state, and what a run knows of it besides.
type table struct {
	*tracking.Table
	rules    config.Table
	relation *postgres.Relation // nil if it does not exist

	// touched says that the state may differ from saved, which is what the checkpoint holds, as JSON.
	touched bool
	saved   []byte

	// schemaID and key follow the revision in registered.
	registered event.Revision
	schemaID   event.SchemaID
	key        []int

	// places matches the last Relation message to the columns. It is nil when that is still to be done.
	places []int
	labels []labels
	// announced says that the catalog has not been read since that message came; announcedLeaves came with it.
	announced       bool
	announcedLeaves []uint32

	role
	// unmarked says that the table has had events since its last mark. lastRead is the version of the last that was read from it.
	unmarked bool
	lastRead event.Sequence
	// resting says that the load waits for a probe.
	resting bool

	// lastWaiting gives the place of each key's last row in waiting.
	waiting     []waitingRow
	lastWaiting map[string]int
	deadLetters map[string]struct{}

	// writers are transactions whose changes a load could miss, unless it waits for their end.
	writers      []uint32
	writersKnown bool
	// chunkRows and lookupRows size the next read, by the width of the last one's rows.
	chunkRows, lookupRows int
	nextChunk, loggedAt   time.Time
	// trouble is what keeps the load from going on. passing says that Problem needs no operator.
	trouble control.Report
	passing bool
}

// reload schedules a reading of all rows, once the stream has passed the last reading of the catalog.
func (p *producer) reload(t *table, why string) {
	if !t.Load.Wanted || t.Load.Since != 0 {
		p.Log.Info("table will be read again", "table", t.Name, "because", why)
	}
	t.Reload(p.catalog.Now)
	t.touched = true
}

// runAhead notes that the table's topic has rows which may be newer than the stream.
func (p *producer) runAhead(t *table) { t.Ahead, t.touched = event.Sequence(p.next(0)), true }

func (t *table) topicGap(asOf event.Time) control.Report {
	return control.GapReport("topic "+t.Schema.Topic+" was deleted", t.Name, asOf)
}

func (t *table) allPlaces() []int {
	all := make([]int, len(t.Schema.Columns))
	for i := range all {
		all[i] = i
	}
	return all
}
