package status

import (
	"slices"
	"testing"
)

func TestForgetful(t *testing.T) {
	for _, test := range []struct {
		engine, defaultWindow string
		want                  bool
	}{
		{"MergeTree ORDER BY id SETTINGS index_granularity = 8192", "0", true},
		{"SummingMergeTree(n) ORDER BY id", "0", true},
		{"MergeTree ORDER BY id", "100", false},
		{"MergeTree ORDER BY id SETTINGS non_replicated_deduplication_window = 1000", "0", false},
		{"MergeTree ORDER BY id SETTINGS non_replicated_deduplication_window = '0'", "100", true},
		{"ReplicatedMergeTree('/path', '{replica}') ORDER BY id", "0", false},
		{"Null", "0", false},
		{"", "0", false},
	} {
		if got := forgetful(test.engine, test.defaultWindow); got != test.want {
			t.Errorf("forgetful(%q, %q) = %t", test.engine, test.defaultWindow, got)
		}
	}
}

func TestRetyped(t *testing.T) {
	now := map[string]string{"widened": "Int64", "followed": "Int64", "cast": "String", "unseen": "Int64"}
	created := map[string]string{"widened": "Int32", "followed": "Int32", "cast": "String", "unseen": "Int32"}
	stored := map[string]string{"widened": "Int32", "followed": "Int64", "cast": "LowCardinality(String)"}
	if got := retyped(now, created, stored); !slices.Equal(got, []string{"widened"}) {
		t.Errorf("retyped = %q", got)
	}
}
