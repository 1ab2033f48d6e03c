package tracking

import (
	"fmt"
	"slices"
	"strings"

	"treeline/pkg/config"
	"treeline/pkg/postgres"
)

// AccessFaults lists what keeps the role from reading the published columns of r, which t has evolved to.
func (t *Table) AccessFaults(r *postgres.Relation, role string) []error {
	var faults []error
	quoted := config.Quote(role)
	if !r.Reachable {
		faults = append(faults, fmt.Errorf("role %s may not use the schema of table %s; run GRANT USAGE ON SCHEMA %s TO %s;", role, t.Name, config.Quote(r.Schema), quoted))
	}
	var unreadable []string
	for i, a := range r.Attributes {
		if !a.Readable && t.Attributes[i].Column != 0 {
			unreadable = append(unreadable, config.Quote(a.Name))
		}
	}
	if unreadable != nil {
		columns := ""
		if slices.ContainsFunc(t.Attributes, func(a Attribute) bool { return a.Column == 0 }) {
			columns = " (" + strings.Join(unreadable, ", ") + ")" // no more than is published
		}
		faults = append(faults, fmt.Errorf("role %s may not read table %s; run GRANT SELECT%s ON %s TO %s;", role, t.Name, columns, r.Name().SQL(), quoted))
	}
	if r.HidesRows {
		faults = append(faults, fmt.Errorf("row-level security would hide rows of table %s from role %s; run ALTER ROLE %s BYPASSRLS;", t.Name, role, quoted))
	}
	return faults
}
