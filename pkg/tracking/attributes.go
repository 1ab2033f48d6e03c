package tracking

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"treeline/pkg/config"
	"treeline/pkg/postgres"
)

// sighting is a source column now, beside what was known of it.
type sighting struct {
	source    postgres.Attribute
	was, now  Attribute // was is zero for a column not seen before
	published bool
}

// sight follows each column by its number. In a table that was created again, only names carry over.
func (t *Table) sight(rules config.Table, catalog *postgres.Catalog, r *postgres.Relation) []sighting {
	sameTable := r.OID == t.OID
	sightings := make([]sighting, len(r.Attributes))
	for i, source := range r.Attributes {
		var was Attribute
		for _, a := range t.Attributes {
			if sameTable && a.Number == source.Number {
				was = a
			} else if !sameTable && a.Name() == source.Name {
				was = Attribute{Names: a.Names, Withheld: a.Withheld}
			}
		}
		now := Attribute{
			Number: source.Number, Type: source.Type, Written: source.Written, Default: source.Default,
			Names:    append(slices.DeleteFunc(slices.Clone(was.Names), func(n string) bool { return n == source.Name }), source.Name),
			Spelling: catalog.Spelling(source.Type), Streamed: catalog.Streams(source), Column: was.Column,
		}

		published := !config.AnyMatches(rules.Exclude, now.Names...)
		if rules.Columns != nil {
			listed := config.AnyMatches(rules.Columns, now.Names...)
			newlyListed := config.AnyMatches(rules.Columns, source.Name) && !config.AnyMatches(t.Listed, source.Name)
			// A column added later is not withheld: migrations fill one and then give it the listed name.
			leftOut := !listed && (!sameTable || len(t.Listed) == 0 || was.Column != 0)
			now.Withheld = leftOut || was.Withheld && !newlyListed
			published = listed && !now.Withheld
		}
		sightings[i] = sighting{source: source, was: was, now: now, published: published}
	}
	return sightings
}

// accept refuses a configured name that has never named a column. A typing error in exclude would be a leak.
func (t *Table) accept(rules config.Table, sightings []sighting) error {
	names := slices.Concat(rules.Columns, rules.Exclude, slices.Sorted(maps.Keys(rules.Types)))
	var faults []error
	for _, name := range names {
		if !slices.Contains(t.Accepted, name) && !slices.Contains(rules.Optional, name) && !slices.ContainsFunc(sightings, func(s sighting) bool { return name.Matches(s.now.Names...) }) {
			faults = append(faults, fmt.Errorf("table %s has no column %s; correct the name in the configuration, or remove it", t.Name, name))
		}
	}
	if faults != nil {
		return config.Invalid(errors.Join(faults...))
	}
	t.Accepted, t.Listed = names, rules.Columns
	return nil
}

// findExcluded refuses a table that was created again without an excluded column but with a new one, which may be it under another name.
func (t *Table) findExcluded(rules config.Table, r *postgres.Relation, sightings []sighting) error {
	stranger := slices.IndexFunc(sightings, func(s sighting) bool { return s.published && s.was.Names == nil })
	if r.OID == t.OID || stranger < 0 {
		return nil
	}
	for _, a := range t.Attributes {
		if config.AnyMatches(rules.Exclude, a.Names...) && !slices.ContainsFunc(r.Attributes, func(now postgres.Attribute) bool { return slices.Contains(a.Names, now.Name) }) {
			return fmt.Errorf("table %s was created again without the excluded column %s, and its new column %s might be that one; make exclude name the columns as they are now",
				t.Name, a.Name(), sightings[stranger].source.Name)
		}
	}
	return nil
}
