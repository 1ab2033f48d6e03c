package tracking

import (
	"regexp"
	"slices"
	"strings"

	"treeline/pkg/column"
)

// To change a column's type without a long lock, a migration adds a twin, fills it, gives it the column's name and
// drops the original. To the catalog that looks the same as a secret that takes a published name, and so may the
// types. What tells them apart is the name that the newcomer had: a twin is called after its original.

var (
	// twinAffix is what a twin's name adds to the original's.
	twinAffix = regexp.MustCompile(`^_*((convert_to_[a-z0-9_]+|for_type_change|bigint|big|int8|int64|64|wide|new|tmp|temp|v2)_*)+$`)
	// conversion is the part of those that no column of an application's own would have.
	conversion = regexp.MustCompile(`_(convert_to_[a-z0-9_]+|for_type_change)$`)
)

// NamedAfter reports whether twin is a name for the replacement of the column named original.
func NamedAfter(twin, original string) bool {
	twin, original = strings.ToLower(twin), strings.ToLower(original)
	return slices.ContainsFunc([]string{original, strings.TrimSuffix(original, "_id")}, func(stem string) bool {
		before, after, found := strings.Cut(twin, stem)
		return found && twinAffix.MatchString(before+after)
	})
}

// copies reports whether a column named twin, of type t, is taken to hold the values of the column named original
// even while both exist. That asks for more than NamedAfter, since email_new may well hold something else than email.
func copies(twin string, t column.Type, original string) bool {
	return NamedAfter(twin, original) && (t.IsInteger() || conversion.MatchString(twin))
}

// widens reports whether t is a larger integer than old, or an array of them.
func widens(t, old column.Type) bool {
	return t.IsInteger() && old.IsInteger() && t.Array == old.Array && t.Kind > old.Kind
}
