package producer

import (
	"slices"
	"testing"

	"treeline/pkg/config"
)

func TestRoles(t *testing.T) {
	c, err := config.Parse([]byte(`
tables: [{name: groups}, {name: issues}, {name: links}, {name: members}, {name: bans}, {name: logs}]
hierarchy:
  table: groups
  parent: parent
  views:
    - {name: items, table: issues, namespace: home, arrays: {labels: {table: links, parent: issue, value: label}}, visibility: home IN (SELECT home FROM staff)}
    - {name: staff, table: members, namespace: home, visibility: id NOT IN (SELECT id FROM siphon_bans)}`))
	if err != nil {
		t.Fatal(err)
	}
	all := []string{"bans", "groups", "issues", "links", "members"}
	for table, want := range map[string]struct {
		governs, places bool
		companions      []string
	}{
		"groups": {true, true, all}, "issues": {false, false, all}, "links": {true, false, all},
		"members": {true, false, []string{"bans", "groups", "members"}}, "bans": {governs: true}, "logs": {},
	} {
		r := roleOf(c, c.Targets(), config.TableName{Schema: "public", Table: table})
		var companions []string
		for _, index := range r.companions {
			companions = append(companions, c.Tables[index].Name.Table)
		}
		slices.Sort(companions)
		if r.governs != want.governs || slices.Contains(r.placing, "parent") != want.places || !slices.Equal(slices.Compact(companions), want.companions) {
			t.Errorf("%s has the role %+v, want %+v", table, r, want)
		}
	}
}
