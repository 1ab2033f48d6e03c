package layout

import (
	"slices"
	"strings"
	"testing"

	"treeline/pkg/column"
	"treeline/pkg/config"
	"treeline/pkg/event"
	"treeline/pkg/warehouse"
)

const printed = "CREATE TABLE db.`t (1)` (`id` Int64 COMMENT 'treeline:1', `a, \\`b` Nullable(DateTime64(6, 'UTC')) DEFAULT CAST('1, COMMENT (', 'String') COMMENT 'treeline:2' CODEC(ZSTD(3)), " +
	"`_treeline_permit_x` UInt8 ALIAS 0 COMMENT 'treeline:permit:x', `twice` Int64 MATERIALIZED id * 2, `note` String DEFAULT 'id' COMMENT 'mine', " +
	"INDEX _by_version _siphon_replicated_at TYPE minmax GRANULARITY 1, INDEX _treeline_index_00 id TYPE minmax GRANULARITY 1, INDEX mine (id, `a, \\`b`) TYPE minmax GRANULARITY 1) " +
	"ENGINE = ReplacingMergeTree(_siphon_replicated_at, _siphon_deleted) ORDER BY id TTL toDate(`a, \\`b`) + toIntervalYear(1) WHERE id > 0 " +
	"SETTINGS fsync_after_insert = 1, auto_statistics_types = '', non_replicated_deduplication_window = 5000, merge_with_ttl_timeout = 60, index_granularity = 8192 COMMENT '{\"treeline\":1}'"

func keyed(key string) Layout {
	return New(&event.Schema{Columns: []column.Column{
		{ID: 1, Name: key, Type: column.Type{Kind: column.Int64}, Key: 1}, {ID: 2, Name: "at", Type: column.Type{Kind: column.Timestamp}, Nullable: true},
	}}, config.Target{})
}

func TestDefinitionTellsOwnPartsFromTheUsers(t *testing.T) {
	d := ParseDefinition(printed)
	if c := d.Columns["treeline:2"]; len(d.Columns) != 2 || c.Name != "a, `b" || c.Type != "Nullable(DateTime64(6, 'UTC'))" {
		t.Errorf("the columns are %+v", d.Columns)
	}
	if !slices.Equal(d.Permits, []string{"_treeline_permit_x"}) || !slices.Equal(d.Indexes, []string{"_treeline_index_00"}) || !slices.Equal(d.added.stored, []string{"note"}) {
		t.Errorf("the permits are %q, the indexes %q and the user's stored columns %q", d.Permits, d.Indexes, d.added.stored)
	}
}

func TestAReplacementTakesAdditionsOverUnderNewNames(t *testing.T) {
	l := keyed("number")
	sql := l.CreateSQL("t", warehouse.Table{}, Storage{}, ParseDefinition(printed).Additions(l, Storage{}), nil)
	for _, want := range []string{
		"COMMENT 'treeline:2' CODEC(ZSTD(3)),", "`twice` Int64 MATERIALIZED `number` * 2", "`note` String DEFAULT 'id' COMMENT 'mine'", "INDEX mine (`number`, `at`) TYPE",
		" TTL toDate(`at`) + toIntervalYear(1) WHERE `number` > 0 SETTINGS", "non_replicated_deduplication_window = 5000", "merge_with_ttl_timeout = 60",
	} {
		if !strings.Contains(sql, want) {
			t.Errorf("%q is missing from %s", want, sql)
		}
	}
	for _, unwanted := range []string{"permit", "_treeline_index_", "8192"} {
		if strings.Contains(sql, unwanted) {
			t.Errorf("%q is in %s", unwanted, sql)
		}
	}
}

func TestATableAsCreatedHasNoAdditions(t *testing.T) {
	l, on := keyed("TTL"), Storage{Replicated: true, Policy: "cold"}
	if added := ParseDefinition(l.CreateSQL("t", warehouse.Table{}, on, Additions{}, nil)).Additions(l, on); added.Digest() != "" {
		t.Errorf("it has %+v", added)
	}
}

func TestAdditionsFollowTheirColumnUnlessATwinTakesItsName(t *testing.T) {
	for other, want := range map[string]string{"made": "TTL `former` +", "at_convert_to_date": "TTL at +"} {
		old := ParseDefinition("CREATE TABLE t (`at` Date COMMENT 'treeline:2', `" + other + "` Date COMMENT 'treeline:3') ENGINE = E ORDER BY id TTL at + 1")
		l := New(&event.Schema{Columns: []column.Column{{ID: 1, Name: "id", Key: 1}, {ID: 2, Name: "former"}, {ID: 3, Name: "at"}}}, config.Target{})
		if sql := l.CreateSQL("t", warehouse.Table{}, Storage{}, old.Additions(l, Storage{}), nil); !strings.Contains(sql, want) {
			t.Errorf("after %s took the name, %q is missing from %s", other, want, sql)
		}
	}
}
