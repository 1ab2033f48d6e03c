package config

import (
	"fmt"
	"hash/crc32"
	"regexp"
	"slices"
	"strings"
)

// Shortcut is a further table made from a view's rows, from which some requests read less: an order, or the view's counts.
type Shortcut struct {
	// Name is its table's, and what commands and reports call it.
	Name string
	View View
	// Order is nil for the counts.
	Order []SortColumn
}

// SortColumn is one step of an order.
type SortColumn struct {
	Column     ColumnName
	Descending bool
}

// Counts says by which columns a view's counts are kept, and of which it keeps sums.
type Counts struct {
	By    []ColumnName `yaml:"by"`
	Month []ColumnName `yaml:"month"`
	Sum   []ColumnName `yaml:"sum"`
}

// Shortcut returns one of Shortcuts by its name.
func (c *Config) Shortcut(name string) Shortcut {
	return c.Shortcuts[slices.IndexFunc(c.Shortcuts, func(s Shortcut) bool { return s.Name == name })]
}

// Columns lists the columns that the shortcut's own settings name.
func (s Shortcut) Columns() (names []ColumnName) {
	if s.Order == nil {
		return slices.Concat(s.View.Counts.By, s.View.Counts.Month, s.View.Counts.Sum)
	}
	for _, step := range s.Order {
		names = append(names, step.Column)
	}
	return names
}

const maxOrders, maxSortColumns, maxMonths = 8, 8, 8

var (
	sortColumn = regexp.MustCompile(`(?i)^\s*("(?:[^"]|"")+"|[^",\s]+)(?:\s+(asc|desc))?\s*(,|$)`)
	plainName  = regexp.MustCompile(`^\w{1,60}$`)
)

// parseOrder reads a list such as "due_date, created_at desc". It returns nil if the text is not one.
func parseOrder(text string) (order []SortColumn) {
	for {
		m := sortColumn.FindStringSubmatch(text)
		if m == nil {
			return nil
		}
		order = append(order, SortColumn{ColumnName(m[1]), strings.EqualFold(m[2], "desc")})
		if m[3] == "" {
			return order
		}
		text = text[len(m[0]):]
	}
}

// orderName spells an order out, or gives its checksum where that would not do for a topic.
func orderName(order []SortColumn) string {
	var words []string
	for _, step := range order {
		words = append(words, fold(string(step.Column)))
		if step.Descending {
			words = append(words, "desc")
		}
	}
	name := strings.Join(words, "_")
	if !plainName.MatchString(name) {
		return fmt.Sprintf("%08x", crc32.ChecksumIEEE([]byte(name)))
	}
	return name
}

func (c *Config) resolveShortcuts(f *faults) {
	for _, v := range c.Views {
		f.unless(len(v.Orders) <= maxOrders, "view %s has %d orders; use at most %d, since each is a copy of its rows", v.Name, len(v.Orders), maxOrders)
		for _, text := range v.Orders {
			order := parseOrder(text)
			if order == nil || len(order) > maxSortColumns {
				f.unless(false, "view %s, orders: %q is not an order; write up to %d columns with commas between them, each perhaps followed by desc. NULLs always come last", v.Name, text, maxSortColumns)
				continue
			}
			c.Shortcuts = append(c.Shortcuts, Shortcut{Name: v.Name + "__by_" + orderName(order), View: v, Order: order})
		}
		if v.Counts != nil {
			f.unless(len(v.Counts.Month) <= maxMonths, "view %s has %d columns in counts.month; use at most %d", v.Name, len(v.Counts.Month), maxMonths)
			c.Shortcuts = append(c.Shortcuts, Shortcut{Name: v.Name + "__counts", View: v})
		}
	}
}
