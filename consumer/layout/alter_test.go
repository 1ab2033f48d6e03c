package layout

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"treeline/pkg/warehouse"
)

// lettered returns a layout whose column i has the i-th name, or is absent for "-". A capital letter has another type.
func lettered(names string) Layout {
	var l Layout
	for i, name := range strings.Split(names, "") {
		f := Column{Name: strings.ToLower(name), Type: "Int32", Comment: fmt.Sprint(commentPrefix, i)}
		if f.Name != name {
			f.Type = "Int64"
		}
		if name != "-" {
			l.columns = append(l.columns, f)
		}
	}
	return l
}

func fieldsByComment(l Layout) map[string]Column {
	columns := map[string]Column{}
	for _, f := range l.columns {
		columns[f.Comment] = f
	}
	return columns
}

// applyClause does what ClickHouse would, and refuses what it would.
func applyClause(t *testing.T, columns map[string]Column, clause string) {
	t.Helper()
	unquote := strings.NewReplacer("`", "", "'", "", `\x3A`, ":").Replace
	find := func(quoted string, wanted bool) (found Column) {
		for _, f := range columns {
			if warehouse.Quote(f.Name) == quoted {
				found = f
			}
		}
		if (found.Name != "") != wanted {
			t.Fatalf("%s fails on %v", clause, columns)
		}
		return found
	}
	for part := range strings.SplitSeq(clause, ", ") {
		words := strings.Fields(part)
		f := find(words[2], words[0] != "ADD")
		switch words[0] {
		case "DROP":
			delete(columns, f.Comment)
			continue
		case "RENAME":
			find(words[4], false)
			f.Name = unquote(words[4])
		case "MODIFY":
			f.Type = words[3]
		case "ADD":
			if f = (Column{Name: unquote(words[2]), Type: words[3], Comment: unquote(words[5])}); words[6] == "AFTER" {
				find(words[7], true)
			}
		}
		columns[f.Comment] = f
	}
}

// alterAll applies clauses until none is left, or until so many have been. It returns those that change columns.
// inexact holds, by name, the comment of the column that each entry was written for.
func alterAll(t *testing.T, to Layout, columns map[string]Column, inexact map[string]string, most int) (clauses []string) {
	t.Helper()
	for next := to.NextAlterations(columns); next != nil; next = to.NextAlterations(columns) {
		for _, clause := range next {
			if most--; most < 0 {
				return clauses
			}
			if lists := transformed.FindStringSubmatch(clause); lists != nil {
				applyUpdate(inexact, strings.Split(lists[1], ", "), strings.Split(lists[2], ", "))
			} else {
				applyClause(t, columns, clause)
				clauses = append(clauses, clause)
			}
		}
	}
	return clauses
}

var transformed = regexp.MustCompile(`transform\(_k, \[(.*?)\], \[(.*?)\]`)

func applyUpdate(inexact map[string]string, from, to []string) {
	before := maps.Clone(inexact)
	clear(inexact)
	for name, comment := range before {
		if i := slices.Index(from, "'"+name+"'"); i >= 0 {
			name = strings.Trim(to[i], "'")
		}
		if name != "" {
			inexact[name] = comment
		}
	}
}

func TestAlterations(t *testing.T) {
	for change, want := range map[[2]string][]string{
		{"ab", "ab"}:  nil,
		{"ab", "aC"}:  {"RENAME COLUMN `b` TO `c`", "MODIFY COLUMN `c` Int64"},
		{"ab", "a-b"}: {"DROP COLUMN `b`", "ADD COLUMN `b` Int32 COMMENT 'treeline:2' AFTER `a`"},
		{"ab", "-a"}:  {"DROP COLUMN `a`", "RENAME COLUMN `b` TO `a`"},
	} {
		if got := alterAll(t, lettered(change[1]), fieldsByComment(lettered(change[0])), map[string]string{}, 100); !slices.Equal(got, want) {
			t.Errorf("%v: got %q, want %q", change, got, want)
		}
	}
}

func TestAlterationsResumeAfterAnyStatement(t *testing.T) {
	changes := [][2]string{{"ab", "ba"}, {"abc", "bca"}, {"abc", "bcd"}, {"abc", "Ba-c"}}
	r := rand.New(rand.NewPCG(1, 1))
	random := func() string {
		names := strings.Split("aBcde--", "")
		r.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
		return strings.Join(names[:5], "")
	}
	for range 300 {
		changes = append(changes, [2]string{random(), random()})
	}
	for _, change := range changes {
		from, to := lettered(change[0]), lettered(change[1])
		for done := range 24 {
			columns, inexact, wantInexact := fieldsByComment(from), map[string]string{}, map[string]string{}
			for comment, c := range columns {
				inexact[c.Name] = comment
				if now := to.column(comment); now.Name != "" {
					wantInexact[now.Name] = comment
				}
			}
			first := alterAll(t, to, columns, inexact, done)
			alterAll(t, to, columns, inexact, 100)
			if !maps.Equal(columns, fieldsByComment(to)) || !maps.Equal(inexact, wantInexact) {
				t.Fatalf("%v, resumed after %q: got %v, and the inexact values %v", change, first, columns, inexact)
			}
		}
	}
}
