package verify

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"treeline/pkg/column"
	"treeline/pkg/config"
)

// difference is a row that differs.
type difference struct {
	key     key
	name    string
	kind    kind
	columns []string
	// paths is where ClickHouse has a view's row.
	paths [][]byte
}

var kindTexts = [...]string{
	stalePath: "under a stale path", missing: "missing", extra: "extra", repeated: "extra, on a second shard",
	setAside: "set aside", unlikeView: "has other rows than in the view",
}

func (d difference) String() string {
	var parts []string
	if d.kind != wrongValues {
		parts = append(parts, kindTexts[d.kind])
	}
	if d.columns != nil {
		parts = append(parts, "differs in "+strings.Join(d.columns, ", "))
	}
	return d.name + ": " + strings.Join(parts, "; ")
}

// result is what is known of one target.
type result struct {
	config.Target
	key  []column.Column
	rows int
	// differences holds up to maxDifferences. unchecked counts further ones, and suspects that were not read again.
	differences []difference
	unchecked   int
	// changing counts the suspects that never held still.
	changing int
	// err says why the comparison, or the repair, did not end.
	err error
}

func (r *result) note(d difference) {
	if len(r.differences) < maxDifferences {
		r.differences = append(r.differences, d)
	} else {
		r.unchecked++
	}
}

func (r *result) differing() int { return len(r.differences) + r.unchecked }

func (r *result) mendable() bool {
	return r.err == nil && slices.ContainsFunc(r.differences, func(d difference) bool { return d.kind != setAside })
}

// printedRows bounds the keys that are printed for a target.
const printedRows = 20

func (r *result) print(out io.Writer) {
	var text strings.Builder
	switch {
	case r.err != nil && r.differing() == 0:
		fmt.Fprintf(&text, "%s: not compared\n", r.Name)
	case r.err != nil:
		fmt.Fprintf(&text, "%s: %d rows; %d differ or are still on their way\n", r.Name, r.rows, r.differing())
	case r.differing() == 0:
		fmt.Fprintf(&text, "%s: %d rows, equal\n", r.Name, r.rows)
	case r.unchecked > 0:
		fmt.Fprintf(&text, "%s: %d rows, about %d differ\n", r.Name, r.rows, r.differing())
	default:
		fmt.Fprintf(&text, "%s: %d rows, %d differ\n", r.Name, r.rows, r.differing())
	}
	slices.SortFunc(r.differences, func(a, b difference) int {
		return cmp.Or(cmp.Compare(len(a.name), len(b.name)), cmp.Compare(a.name, b.name)) // numbers in their order
	})
	for _, d := range r.differences[:min(len(r.differences), printedRows)] {
		fmt.Fprintf(&text, "  %s\n", d)
	}
	if len(r.differences) > printedRows {
		fmt.Fprintf(&text, "  and %d more\n", r.differing()-printedRows)
	}
	if r.changing > 0 {
		fmt.Fprintf(&text, "  %d rows changed too often to be compared\n", r.changing)
	}
	_, _ = io.WriteString(out, text.String())
}

// conclusion is nil if all is equal. Otherwise it says what to do.
func conclusion(results []*result, repaired bool) error {
	var faults []error
	var differing, aside []string
	for _, r := range results {
		if r.err != nil {
			faults = append(faults, fmt.Errorf("%s: %w", r.Name, r.err))
		} else if r.mendable() {
			differing = append(differing, r.Name)
		}
		if slices.ContainsFunc(r.differences, func(d difference) bool { return d.kind == setAside }) {
			aside = append(aside, r.Name)
		}
	}
	if aside != nil {
		faults = append(faults, fmt.Errorf("rows of %s are set aside, which no repair mends; `treeline wait` gives the cause and the remedy for each", strings.Join(aside, ", ")))
	}
	if differing != nil && repaired {
		faults = append(faults, fmt.Errorf("rows of %s still differ; see `treeline status`, and look for a TTL, a row policy or another writer in ClickHouse", strings.Join(differing, ", ")))
	} else if differing != nil {
		faults = append(faults, fmt.Errorf("rows of %s differ from PostgreSQL; to mend them, run `treeline verify --repair`", strings.Join(differing, ", ")))
	}
	return errors.Join(faults...)
}
