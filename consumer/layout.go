package consumer

import (
	"encoding/binary"
	"fmt"
	"strconv"
	"strings"

	"treeline/pkg/column"
	"treeline/pkg/config"
	"treeline/pkg/event"
	"treeline/pkg/shortcut"
	"treeline/pkg/warehouse"
)

// field is a column of a ClickHouse table.
type field struct {
	Name string `ch:"name"`
	Type string `ch:"type"`
	// Comment identifies the column through renames. Columns with another comment are the user's.
	Comment string `ch:"comment"`

	key bool
	// missing is the SQL for the value of rows that are older than the column, if that is not the type's default.
	missing string
	// flagOf is the comment of the array whose NULLs this column marks.
	flagOf string
}

const commentPrefix = "treeline:"

// layout is the ClickHouse table for a schema. Its fields are in the order of a block's vectors.
type layout struct {
	fields           []field
	key              []string
	version, deleted string
	target           config.Target
}

func newLayout(s *event.Schema, target config.Target) layout {
	l := layout{version: column.TableVersion, deleted: column.TableDeleted, target: target}
	if target.View {
		l.version, l.deleted = column.ViewVersion, column.ViewDeleted
	}
	var flags []field
	for _, c := range s.Columns {
		f := field{Name: c.Name, Type: c.Type.ClickHouse(c.Nullable), Comment: commentPrefix + strconv.Itoa(c.ID), key: c.Key > 0}
		if len(c.Missing) > 0 {
			f.missing = fmt.Sprintf("CAST(%s, %s)", literal(c.Type, c.Missing), warehouse.Literal(f.Type))
		}
		if l.fields = append(l.fields, f); c.NullFlag() != "" {
			flags = append(flags, field{Name: c.NullFlag(), Type: "Bool", Comment: f.Comment + ":null", flagOf: f.Comment, missing: strconv.FormatBool(f.missing == "")})
		}
	}
	l.fields = append(append(l.fields, flags...),
		field{Name: l.version, Type: "DateTime64(6, 'UTC')", Comment: commentPrefix + "version"},
		field{Name: l.deleted, Type: "Bool", Comment: commentPrefix + "deleted"},
		field{Name: column.Partition, Type: "Int32", Comment: commentPrefix + "partition"},
		field{Name: column.Inexact, Type: "Map(String, String)", Comment: commentPrefix + "inexact"})
	for _, i := range s.Key() {
		l.key = append(l.key, s.Columns[i].Name)
	}
	return l
}

// literal returns SQL for a value. A float goes as its bits, since ClickHouse's parser may miss the last digit.
func literal(t column.Type, f column.Field) string {
	switch {
	case f.IsNull():
		return "NULL"
	case t.Array:
		var items []string
		for item := range t.Items(f) {
			items = append(items, literal(t.Element(), item))
		}
		return "[" + strings.Join(items, ", ") + "]"
	case t.Kind == column.Float32:
		return fmt.Sprintf("reinterpretAsFloat32(toUInt32(%d))", binary.LittleEndian.Uint32(f[1:]))
	case t.Kind == column.Float64:
		return fmt.Sprintf("reinterpretAsFloat64(toUInt64(%d))", binary.LittleEndian.Uint64(f[1:]))
	}
	return warehouse.Literal(string(t.AppendText(nil, f)))
}

// definition returns the column for CREATE or ADD COLUMN, in a table that already has the given columns by comment.
func (f field) definition(existing map[string]field) string {
	sql := warehouse.Quote(f.Name) + " " + f.Type
	_, had := existing[f.Comment]
	_, hadArray := existing[f.flagOf] // which had no NULLs, or it would have had its flag
	if f.missing != "" && len(existing) > 0 && !had && !hadArray {
		sql += " DEFAULT " + f.missing
	}
	return sql + " COMMENT " + warehouse.Literal(f.Comment)
}

const tableSettings = durable +
	", non_replicated_deduplication_window = 1000" + // a plain MergeTree remembers no tokens by default
	", allow_nullable_key = 1" + // an array's elements are nullable, also in a key
	", share_nested_offsets = 0" + // or arrays named a.x and a.y would have to be equally long
	", auto_statistics_types = '', min_level_for_wide_part = 1" // both make inserts cheaper

// storage is where a table's parts are kept.
type storage struct {
	replicated bool
	policy     string
}

// engine takes no path in Keeper: a Replicated database supplies it, and ClickHouse Cloud makes the engine a Shared one.
func engine(replicated bool) string {
	if replicated {
		return "ReplicatedReplacingMergeTree"
	}
	return "ReplacingMergeTree"
}

func (l layout) create(name string, t warehouse.Table, on storage, existing map[string]field) string {
	settings, indexed := tableSettings, 1
	if l.target.View { // a page reads a granule for each of its rows, so this keeps its memory the same for wide ones
		settings += ", index_granularity_bytes = 1048576"
		indexed = 32
	}
	switch l.key[0] {
	case shortcut.SortKey: // a page reads all columns of one granule in each part. A compact part has those together, in one file.
		settings += ", index_granularity = 512, min_rows_for_wide_part = 1000000000000"
	case shortcut.Grain: // a small namespace has a few rows in each part
		settings += ", index_granularity = 1024, min_compress_block_size = 8192"
	}
	definitions := l.definitions(existing)
	if projection := l.keyProjection(); projection != "" {
		definitions += ", PROJECTION " + keyProjectionName + " " + projection
		settings += ", " + projectionSettings
	}
	if on.replicated {
		settings += ", replicated_deduplication_window = 1000, replicated_deduplication_window_seconds = 604800"
	}
	if on.policy != "" {
		settings += ", storage_policy = " + warehouse.Literal(on.policy)
	}
	return fmt.Sprintf(`CREATE TABLE %s UUID '%s' (%s, INDEX _by_version %[4]s TYPE minmax GRANULARITY %[10]d)
		ENGINE = %[5]s(%[4]s, %[6]s) ORDER BY (%s) SETTINGS %s COMMENT %s`,
		name, t.UUID, definitions, l.version, engine(on.replicated), l.deleted, quoteAll(l.key), settings, t.SQL(), indexed)
}

const (
	keyProjectionName  = "_by_key"
	projectionSettings = "deduplicate_merge_projection_mode = 'rebuild', lightweight_mutation_projection_mode = 'rebuild'"
)

// keyProjection returns the index by which the API finds a row's paths, or "" for a table that needs none.
func (l layout) keyProjection() string {
	if !l.target.View || l.key[0] != column.ViewPath {
		return ""
	}
	return "(SELECT " + quoteAll(l.key) + " ORDER BY (" + quoteAll(l.key[1:]) + "))"
}

func (l layout) definitions(existing map[string]field) string {
	var definitions []string
	for _, f := range l.fields {
		definitions = append(definitions, f.definition(existing))
	}
	return strings.Join(definitions, ", ")
}

func (l layout) names() []string {
	names := make([]string, len(l.fields))
	for i, f := range l.fields {
		names[i] = f.Name
	}
	return names
}

func quoteAll(names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = warehouse.Quote(name)
	}
	return strings.Join(quoted, ", ")
}
