package e2e

import "testing"

func TestInheritance(t *testing.T) {
	const child = "CREATE TABLE chunk (PRIMARY KEY (id)) INHERITS (t); INSERT INTO chunk VALUES (3, 'three');"
	own := all(equal("siphon_t", "SELECT * FROM ONLY t"), tables("chunk"))
	t.Run("at the first start", func(t *testing.T) {
		t.Parallel()
		p := newPipeline(t, "")
		p.in(application, tableT+child)
		p.configure(justT)
		all(fails("check", "public.chunk inherits from table public.t", "only: true"), fails("run", "only: true"))(p)
		p.configureByInit()
		all(succeeds("check"), start("run"), wait, own, sql("UPDATE t SET v = 'all'"), wait, own, succeeds("verify"))(p)
	})
	runScenarios(t, []scenario{{
		name: "a child appears later", before: tableU, settings: tAndU, compare: tables("u"),
		steps: []step{
			sql(child), othersGoOn("public.chunk inherits from table public.t"), fails("status", "only: true"), stopped(), othersGoOn("only: true"),
			sql("UPDATE t SET v = 'missed'"), reconfigure("tables: [{name: t, only: true}, {name: u}, {name: chunk}]"), wait, own,
		},
	}})
}
