package engine

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"treeline/pkg/config"
	"treeline/pkg/event"
)

// lsnsOfEpoch returns the LSNs that the topic has in the view's last epoch.
func (r *run) lsnsOfEpoch() (lsns []int64) {
	for _, record := range slices.Concat(r.topic...) {
		schema, e := r.decode(record)
		if schema.Epoch == r.table.schema.Epoch && e.LSN != 0 {
			lsns = append(lsns, e.LSN)
		}
	}
	return lsns
}

func (r *run) askRebuild() {
	r.setup.Request++
	r.reopen()
}

// dropAdditions leaves the stored progress as the release wrote it.
func (r *run) dropAdditions() {
	var progress map[string]json.RawMessage
	if err := json.Unmarshal([]byte(r.durable["S"]), &progress); err != nil {
		r.t.Fatal(err)
	}
	delete(progress, "Lineage")
	delete(progress, "Oldest")
	text, err := json.Marshal(progress)
	if err != nil {
		r.t.Fatal(err)
	}
	r.durable["S"] = string(text)
}

func (r *run) loseState() {
	clear(r.durable)
	r.db.clock += 1000
	r.reopen()
}

func TestARebuildGivesAnLSNOnlyToNewChanges(t *testing.T) {
	for name, c := range map[string]struct {
		rebuild   func(*run)
		continues bool
	}{
		"request":                  {(*run).askRebuild, true},
		"two requests":             {func(r *run) { r.askRebuild(); r.step(); r.commit(); r.askRebuild() }, true},
		"changed definition":       {func(r *run) { r.setup.View.Exclude = []config.ColumnName{"nothing"}; r.reopen() }, true},
		"state of the release":     {func(r *run) { r.dropAdditions(); r.askRebuild() }, true},
		"lost state":               {(*run).loseState, false},
		"request after lost state": {func(r *run) { r.loseState(); r.askRebuild() }, false},
		"another table": {func(r *run) {
			r.durable["P"] = strings.Replace(r.durable["P"], `\"Table\":\"public.issues\"`, `\"Table\":\"public.tickets\"`, 1)
			r.reopen()
		}, false},
	} {
		t.Run(name, func(t *testing.T) {
			r := settled(t)
			if r.table.schema.Continues {
				t.Fatal("the first epoch continues another")
			}
			r.writeIssue(1)
			r.writeIssue(2)
			r.commitAndMark()
			r.deleteRow(r.db.issues, 2)
			r.commitAndMark()

			epoch := r.table.schema.Epoch
			c.rebuild(r)
			lsn := int64(r.db.now()) + 1
			r.writeIssue(3)
			r.deleteRow(r.db.issues, 1)
			r.commitAndMark()
			r.table.checkEqual(t, r.db)
			if got := r.table.schema; got.Epoch <= epoch || got.Continues != c.continues {
				t.Fatalf("epoch %d is followed by %+v", epoch, got)
			}
			if got := r.lsnsOfEpoch(); c.continues && !slices.Equal(got, []int64{lsn, lsn}) || !c.continues && len(got) != 5 {
				t.Fatalf("the epoch has the LSNs %v; the new changes have %d", got, lsn)
			}
		})
	}
}

func TestALineageSurvivesMorePartitions(t *testing.T) {
	old := lineage{Applied: []event.Version{7, 9}, Complete: true}
	if got := old.successor(3).Inherited; !slices.Equal(got, []event.Version{9, 9, 9}) {
		t.Fatalf("it inherits %v", got)
	}
}
