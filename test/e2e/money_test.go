package e2e

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const amounts = "SELECT arrayStringConcat(arraySort(groupArray(concat(toString(price), ' ', toString(prices)))), '; ') FROM {name}.siphon_t FINAL"

// priced has a column of money under each kind of override, and one under none.
var priced = scenario{
	name: "amounts",
	before: `CREATE DOMAIN cash AS money; CREATE TABLE t (id int PRIMARY KEY, price money, prices cash[], fee money DEFAULT 2.5);
		INSERT INTO t VALUES (1, 1234.56, ARRAY[-0.05, NULL, 1000]::money[])`,
	settings: "tables: [{name: t, types: {price: 'Decimal(19, 2)', prices: 'Array(Decimal(19, 2))'}}]",
	compare:  all(chIs(amounts, "1234.56 [-0.05,NULL,1000]"), feeAsPrinted, succeeds("verify")),
	steps:    []step{withoutReload(sql("UPDATE t SET id = 2"))},
}

func feeAsPrinted(p *pipeline) {
	chIs("SELECT arrayStringConcat(groupUniqArray(fee)) FROM {name}.siphon_t FINAL", p.pgValue("SELECT max(fee) FROM t"))(p)
}

func TestMoney(t *testing.T) { runScenarios(t, []scenario{priced}) }

// postgresWithLocales starts a server that has the locales. It compiles them, since few machines have them.
func postgresWithLocales(t *testing.T, locales ...string) string {
	dir := t.TempDir()
	if err := errors.Join(os.Chmod(filepath.Dir(dir), 0o755), os.Chmod(dir, 0o755)); err != nil { // the server may run as another user
		t.Fatal(err)
	}
	for _, locale := range locales {
		if output, err := exec.CommandContext(t.Context(), "localedef", "-i", locale, "-f", "UTF-8", filepath.Join(dir, locale+".UTF-8")).CombinedOutput(); err != nil {
			t.Skipf("this takes glibc's locales: %v\n%s", err, output)
		}
	}
	t.Setenv("LOCPATH", dir)
	return startPostgres(t, servers.PostgresBin).URL
}

func monetary(locale string) step {
	return all(sql("ALTER DATABASE {name} SET lc_monetary = '"+locale+".UTF-8'"), (*pipeline).hangUp)
}

func TestMoneyInOtherLocales(t *testing.T) {
	server := postgresWithLocales(t, "de_DE", "ar_KW")
	t.Run("the locale changes", func(t *testing.T) {
		t.Parallel()
		p := newPipelineOn(t, server, "")
		all(monetary("de_DE"), sql(priced.before))(p)
		p.configure(priced.settings)
		all(start("run"), wait, priced.compare, monetary("ar_KW"), sql("INSERT INTO t SELECT 2, price * -1, prices, fee FROM t"), wait,
			chIs(amounts, "-1234.56 [-0.05,NULL,1000]; 1234.56 [-0.05,NULL,1000]"), feeAsPrinted, succeeds("verify"), succeeds("status"))(p)
	})
	t.Run("three digits, and a default", func(t *testing.T) {
		t.Parallel()
		p := newPipelineOn(t, server, "")
		all(monetary("ar_KW"), sql(tableT))(p)
		p.configure("tables: [{name: t, columns: [id], optional_columns: [fee], types: {fee: 'Decimal(19, 3)'}}]")
		all(start("run"), wait, withoutReload(sql("ALTER TABLE t ADD fee money DEFAULT 1234.567", "INSERT INTO t VALUES (3, '', -0.001)")),
			chIs("SELECT arraySort(groupArray(fee)) FROM {name}.siphon_t FINAL", "[-0.001,1234.567,1234.567]"), succeeds("verify"))(p)
	})
}

func TestOverridesThatFitNothing(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, "")
	never := []string{
		"money UUID", "boolean Int16", "int Bool", "numeric(8,2) Int64", "interval Float64", "time DateTime64", "int[] Int64", "int Array(Int64)",
		"uuid[] Array(Int32)", "jsonb Array(String)", "jsonb UUID", "bytea UUID", "timestamptz Int64", "inet Int64", "int4range Int32",
	}
	some := []string{
		"money Float64", "text UUID", "text Array(Int32)", "numeric Int64", "numeric(8,0) Int32", "jsonb Bool", "timestamp Date32",
		"int[][] Array(Int64)", "uuid[] Array(String)", "float8 Decimal(9,2)", "interval String", "int[] String",
	}
	settings := "tables:\n"
	for i, pair := range slices.Concat(never, some) {
		source, override, _ := strings.Cut(pair, " ")
		p.in(application, fmt.Sprintf("CREATE TABLE t%d (id int PRIMARY KEY, v %s)", i, source))
		settings += fmt.Sprintf("- {name: t%d, types: {v: '%s'}}\n", i, override)
	}
	p.configure(settings)
	output := p.expect(1, "check", "can hold no value of that; remove it from types")
	for i, pair := range slices.Concat(never, some) {
		if refused := strings.Contains(output, fmt.Sprintf("column v of table public.t%d is", i)); refused != (i < len(never)) {
			t.Errorf("%s: refused is %t", pair, refused)
		}
	}
	fails("run", "can hold no value")(p)
}
