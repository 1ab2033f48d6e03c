package column

import (
	"fmt"
	"slices"
)

// The columns that Treeline adds to ClickHouse tables.
const (
	TableVersion = "_siphon_replicated_at"
	TableDeleted = "_siphon_deleted"
	ViewVersion  = "version"
	ViewDeleted  = "deleted"
	ViewPath     = "traversal_path"
	// Partition is the Kafka partition that the row came from, which sweeps go by.
	Partition = "_kafka_partition"
	// Inexact maps the name of each column that does not hold its value exactly to PostgreSQL's text.
	Inexact = "_inexact"
)

// NullFlag names the column that tells a NULL array from an empty one, or is "" if c needs none.
func (c Column) NullFlag() string {
	if c.Type.Array && c.Nullable {
		return "_" + c.Name + "_is_null"
	}
	return ""
}

// CheckNames refuses columns that would clash with each other, with the given added ones, or with ClickHouse's own.
func CheckNames(columns []Column, added ...string) error {
	taken := append([]string{Partition, Inexact, "_row_exists", "_block_number", "_block_offset"}, added...)
	for _, c := range columns {
		taken = append(taken, c.NullFlag())
	}
	for _, c := range columns {
		if slices.Contains(taken, c.Name) {
			return fmt.Errorf("column %s has the name of one that Treeline adds; exclude or rename it", c.Name)
		}
		taken = append(taken, c.Name)
	}
	return nil
}
