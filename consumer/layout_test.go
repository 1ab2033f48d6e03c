package consumer

import (
	"strings"
	"testing"

	"github.com/google/uuid"

	"treeline/pkg/column"
	"treeline/pkg/config"
	"treeline/pkg/event"
	"treeline/pkg/warehouse"
	"treeline/test/stack"
)

// The local server has no Keeper. So it has to accept the statement up to that point, and all of it with the plain engine.
func TestReplicatedTable(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	binaries, err := stack.Build(t.Context(), t.TempDir())
	must(err)
	servers, err := stack.Start(t.Context(), stack.Options{Devstack: binaries.Devstack, Embedded: true})
	must(err)
	defer func() { must(servers.Close()) }()
	db, err := stack.OpenClickHouse(servers.ClickHouseURL)
	must(err)
	defer func() { must(db.Close()) }()

	l := newLayout(&event.Schema{Columns: []column.Column{{ID: 1, Name: "id", Type: column.Type{Kind: column.Int64}, Key: 1}}}, config.Target{})
	sql := l.create("t", warehouse.Table{UUID: uuid.NewString()}, storage{replicated: true, policy: "default"}, nil)
	if err := db.Exec(t.Context(), sql); err == nil || !strings.Contains(err.Error(), "No macro 'shard'") {
		t.Fatalf("got %v, want the server to go as far as the table's path in Keeper", err)
	}
	must(db.Exec(t.Context(), strings.Replace(sql, "ENGINE = Replicated", "ENGINE = ", 1)))
}
