package postgres

import (
	"slices"
	"testing"
)

func TestAmendments(t *testing.T) {
	const (
		options = "(publish = 'insert, update, delete, truncate', publish_via_partition_root = true"
		alter   = `ALTER PUBLICATION "p" `
		add     = alter + `ADD TABLE ONLY "public"."Odd""Name"`
	)
	member := Member{Relation: 1, Name: "t"}
	for name, c := range map[string]struct {
		catalog  Catalog
		ownTable bool
		want     []Amendment
	}{
		"in order": {Catalog{Publication: &Publication{Complete: true, Members: []Member{member}}}, false, nil},
		"missing":  {Catalog{}, true, []Amendment{{`CREATE PUBLICATION "p" WITH ` + options + ")", 0, true, ""}, {add, 1, true, ""}}},
		"missing on 18, another's table": {Catalog{Version: 180000}, false, []Amendment{
			{`CREATE PUBLICATION "p" WITH ` + options + ", publish_generated_columns = stored)", 0, true, ""}, {add, 1, false, "app"},
		}},
		"filtered": {Catalog{Publication: &Publication{Owned: true, Complete: true, Members: []Member{{Relation: 1, Name: "t", Filtered: true}}}}, true, []Amendment{
			{alter + "DROP TABLE ONLY t", 1, true, ""}, {add, 1, true, ""},
		}},
		// Strangers leave before the options widen, or a keyless table's UPDATEs would fail meanwhile.
		"another's, with strangers": {Catalog{Publication: &Publication{Schemas: []string{"s"}, Members: []Member{member, {Relation: 2, Name: "u"}}}}, true, []Amendment{
			{alter + "DROP TABLES IN SCHEMA s", 0, false, ""}, {alter + "DROP TABLE ONLY u", 2, false, ""}, {alter + "SET " + options + ")", 0, false, ""},
		}},
	} {
		wanted := &Relation{OID: 1, Schema: "public", Table: `Odd"Name`, Owner: "app", Owned: c.ownTable}
		if got := c.catalog.Amendments("p", []*Relation{wanted}); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}
