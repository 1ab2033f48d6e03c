package e2e

import (
	"os/exec"
	"testing"
)

const twinOfT = "{name}._treeline_replay_siphon_t"

// damage spoils a table behind the pipeline's back, so that only a real rebuild makes it equal again.
func damage(table, column string) step {
	return ch("ALTER TABLE {name}." + table + " UPDATE " + column + " = 'damaged' WHERE id % 7 = 0 SETTINGS mutations_sync = 1")
}

// withoutPostgres takes the steps while the pipeline's role cannot log in, and no producer runs.
func withoutPostgres(steps ...step) step {
	return all(stop("producer"), in(superuser, "ALTER ROLE {name} NOLOGIN"), all(steps...), in(superuser, "ALTER ROLE {name} LOGIN"), start("producer"))
}

// onlyServingTable has the ledger refuse the positions of a twin of t from the given one on.
func onlyServingTable(from string) step {
	return func(p *pipeline) {
		p.ch("ALTER TABLE {name}.treeline_offsets ADD CONSTRAINT refuse CHECK position < " + from + " OR table_uuid = '" +
			p.chValue("SELECT uuid FROM system.tables WHERE database = '{name}' AND name = 'siphon_t'") + "'")
	}
}

var noTwin = chIs("SELECT count() FROM system.tables WHERE database = '{name}' AND startsWith(name, '_treeline')", "0")

// killedReplay kills the consumer while it fills the twin of t.
func killedReplay(p *pipeline) {
	onlyServingTable("90000")(p) // so that the kill cannot come too late
	replay := exec.CommandContext(p.Context(), treeline, "replay", "t", "-c", p.config)
	p.must(replay.Start())
	untilLog("refuse")(p)
	p.kill("consumer")
	chIs("SELECT count() > 0 FROM "+twinOfT, "1")(p)
	p.ch("ALTER TABLE {name}.treeline_offsets DROP CONSTRAINT refuse")
	p.start("consumer")
	p.must(replay.Wait())
	untilLog("going on with the replay")(p)
}

func TestReplay(t *testing.T) {
	const old = "SELECT count() FROM {name}.items FINAL WHERE id <= 4000"
	compacted := exactlyOnce("after compaction, under writes", "run", watching(old, "3901", succeeds("replay t items namespace_traversal_paths", "public.t: replayed")))
	compacted.steps = append([]step{
		sql("CREATE TABLE kept AS TABLE t; INSERT INTO t (id, change) SELECT i, NULL FROM generate_series(-500, -1) i", "TRUNCATE t; INSERT INTO t TABLE kept"),
		move("1", "20"), wait, move("2", "2"), wait, move("1", "10"),
		sql("ALTER TABLE t ADD tier int NOT NULL DEFAULT 3", "UPDATE t SET title = 'a'", "ALTER TABLE t RENAME title TO heading", "UPDATE t SET heading = 'b'", "DELETE FROM t WHERE id < 100"), wait,
		func(p *pipeline) { p.compact("{name}.public.t", "{name}.items") },
		damage("siphon_t", "heading"), damage("items", "heading"),
	}, compacted.steps...)

	runScenarios(t, []scenario{
		compacted,
		{
			name: "without PostgreSQL", services: separate, before: "INSERT INTO t VALUES (7, 'seven')",
			steps: []step{audited("siphon_t", "id"), damage("siphon_t", "v"), withoutPostgres(succeeds("replay t"), tables("t")), chIs("SELECT count() FROM {name}.audit_siphon_t", "0")},
		},
		{
			name: "killed", services: separate, before: "INSERT INTO t SELECT i, repeat('x', 100) FROM generate_series(3, 300000) i",
			steps: []step{damage("siphon_t", "v"), killedReplay},
		},
		{
			name: "a history that is incomplete",
			steps: []step{
				deleteRecords("{name}.public.t"), fails("replay t", "lost part of its history", "treeline snapshot public.t"), wait, tables("t"),
				noTwin,
				succeeds("snapshot t"), succeeds("replay t"),
				deleteTopic("{name}.public.t"), fails("replay t", "was deleted", "treeline snapshot public.t"), tables("t"), succeeds("snapshot t"),
			},
		},
		{
			name:  "a twin that fails",
			steps: []step{onlyServingTable("0"), fails("replay t", "given up"), sql("UPDATE t SET v = 'still served'"), wait, tables("t"), noTwin},
		},
		{name: "a table that is missing", steps: []step{ch("DROP TABLE {name}.siphon_t SYNC"), succeeds("replay t"), tables("t")}},
	})
}
