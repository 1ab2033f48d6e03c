package e2e

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

// This is the campaign's part for promises 8 and 9: confidential rows, users who lose access for good, and viewers whom the oracle checks.
// Some of docs' rows have a large body, which has their changes read by key. All of notes' are, for its generated column.
const (
	secretsSchema = `
		CREATE TABLE docs (id int PRIMARY KEY, rev int NOT NULL, home int NOT NULL, confidential bool NOT NULL, body text, weight int);
		CREATE TABLE notes (LIKE docs INCLUDING ALL, twice int GENERATED ALWAYS AS (2 * rev) STORED);
		ALTER TABLE docs ALTER body SET STORAGE EXTERNAL;
		CREATE TABLE grants (id serial PRIMARY KEY, user_id int, home int);
		CREATE TABLE watchers (doc int, user_id int, PRIMARY KEY (doc, user_id));
		CREATE TABLE owners (doc int PRIMARY KEY, user_id int);
		CREATE TABLE filler (id serial PRIMARY KEY);`
	secretsTables = "{name: docs, columns: [id, rev, home, confidential, body, weight]}, {name: notes}, {name: grants}, {name: watchers}, {name: owners}, {name: filler}"
	secretsView   = `namespace: home, arrays: {watcher_ids: {table: watchers, parent: doc, value: user_id}},
       lookups: {owner: {table: owners, from: id, value: user_id}}, orders: [rev desc], counts: {by: [id, rev, home], sum: [weight]}`
	secretsRule = "has(watcher_ids, {user:Int32}) OR owner = {user:Int32} OR home IN (SELECT home FROM siphon_grants WHERE user_id = {user:Int32})"
	// maxDocBytes is the campaign's max_row_bytes.
	maxDocBytes = 500_000
	docIDs      = 12
	// usersAtOnce have access at any time.
	usersAtOnce = 3
)

var (
	docTables = []string{"docs", "notes"}
	docHomes  = []int{20, 100}
)

// author makes the transactions, each of which leaves the source in the state that it has told the oracle.
type author struct {
	*rand.Rand
	oracle *oracle
	rev    int
	// users counts those who were ever given access.
	users atomic.Int64
	// oversized is the row of docs that is set aside, or 0.
	oversized int
	// widening counts the steps taken of replacing docs.weight by another column.
	widening int
}

// next returns a transaction, and changes the state to match.
func (a *author) next(m moment) string {
	key := docKey{docTables[a.IntN(2)], 1 + a.IntN(docIDs)}
	d, exists := m.docs[key]
	switch n := a.IntN(200); {
	case a.oversized != 0 && n < 10:
		return a.mend(m)
	case n < 12:
		return a.replaceUser(m)
	case n == 12:
		return "ALTER TABLE grants ALTER id TYPE " + []string{"int", "bigint"}[a.IntN(2)]
	case n < 15:
		return a.widen()
	case !exists:
		return a.insert(m, key, doc{id: key.id, home: docHomes[a.IntN(2)], confidential: true})
	case key == docKey{"docs", a.oversized}:
		return a.write(m, key, d, "")
	case n == 15 && key.table == "docs" && a.oversized == 0:
		a.oversized = key.id
		return a.write(m, key, d, fmt.Sprintf("repeat('x', %d)", maxDocBytes))
	case n < 22:
		delete(m.docs, key)
		return fmt.Sprintf("DELETE FROM %s WHERE id = %d", key.table, key.id)
	case n < 40:
		d.home = docHomes[a.IntN(2)]
		return a.write(m, key, d, "")
	case n < 90:
		d.confidential = a.IntN(3) > 0
		return a.write(m, key, d, a.body())
	}
	return a.write(m, key, d, "")
}

func (a *author) body() string { return []string{"''", noise("200")}[a.IntN(2)] }

func (a *author) insert(m moment, key docKey, d doc) string {
	a.rev++
	d.rev, d.bodyRev = a.rev, a.rev
	m.docs[key] = d
	columns, weights := strings.Join(a.weights(key), ", "), strings.Repeat(", "+strconv.Itoa(d.rev), len(a.weights(key)))
	return fmt.Sprintf("INSERT INTO %s (id, rev, home, confidential, body, %s) VALUES (%d, %d, %d, %t, '%[4]d ' || %[7]s%s)",
		key.table, columns, d.id, d.rev, d.home, d.confidential, a.body(), weights)
}

// write gives a row its next version. It keeps the body unless given one.
func (a *author) write(m moment, key docKey, d doc, body string) string {
	a.rev++
	d.rev = a.rev
	sql := fmt.Sprintf("UPDATE %s SET rev = %d, home = %d, confidential = %t", key.table, d.rev, d.home, d.confidential)
	for _, name := range a.weights(key) {
		sql += fmt.Sprintf(", %s = %d", name, d.rev)
	}
	if body != "" {
		d.bodyRev, sql = d.rev, fmt.Sprintf("%s, body = '%d ' || %s", sql, d.rev, body)
	}
	m.docs[key] = d
	return fmt.Sprintf("%s WHERE id = %d", sql, d.id)
}

// mend ends the setting aside of a row.
func (a *author) mend(m moment) string {
	key := docKey{"docs", a.oversized}
	a.oversized = 0
	return a.write(m, key, m.docs[key], "''")
}

// replaceUser takes all access from the oldest user, and gives a new one a home, some rows to watch, and one to own, which another may lose.
func (a *author) replaceUser(m moment) string {
	user := int(a.users.Add(1))
	for _, rights := range []map[access]bool{m.grants, m.watchers, m.owners} {
		maps.DeleteFunc(rights, func(right access, _ bool) bool { return right.user == user-usersAtOnce })
	}
	home, first, owned := docHomes[a.IntN(2)], 1+a.IntN(docIDs-3), 1+a.IntN(docIDs)
	maps.DeleteFunc(m.owners, func(right access, _ bool) bool { return right.to == owned })
	m.grants[access{user, home}], m.owners[access{user, owned}] = true, true
	for id := first; id <= first+3; id++ {
		m.watchers[access{user, id}] = true
	}
	return fmt.Sprintf(`DELETE FROM grants WHERE user_id = %[1]d; DELETE FROM watchers WHERE user_id = %[1]d;
		DELETE FROM owners WHERE user_id = %[1]d OR doc = %[5]d; INSERT INTO owners VALUES (%[5]d, %[2]d);
		INSERT INTO grants (user_id, home) VALUES (%[2]d, %[3]d); INSERT INTO watchers SELECT i, %[2]d FROM generate_series(%[4]d, %[4]d + 3) i`,
		user-usersAtOnce, user, home, first, owned)
}

// widen takes the next step of a migration as Rails makes it.
func (a *author) widen() string {
	kind := []string{"bigint", "int"}[a.widening/3%2]
	steps := []string{
		"ALTER TABLE docs ADD weight_twin " + kind + "; UPDATE docs SET weight_twin = weight",
		"ALTER TABLE docs RENAME weight TO weight_tmp; ALTER TABLE docs RENAME weight_twin TO weight; ALTER TABLE docs RENAME weight_tmp TO weight_twin",
		"ALTER TABLE docs DROP weight_twin",
	}
	a.widening++
	return steps[(a.widening-1)%3]
}

// weights lists the columns that the application keeps equal to rev.
func (a *author) weights(key docKey) []string {
	if key.table == "docs" && a.widening%3 != 0 {
		return []string{"weight", "weight_twin"}
	}
	return []string{"weight"}
}

// keepSecrets is the author's application. It leaves no row set aside.
func (c *campaign) keepSecrets(stop context.Context) error {
	session, a := c.writer(stop), c.author
	for ; stop.Err() == nil || a.oversized != 0; time.Sleep(time.Duration(a.IntN(60)) * time.Millisecond) {
		m := a.oracle.latest()
		sql := a.next(m)
		if err := a.oracle.commit(m, func() error { return session.transact(sql) }); err != nil {
			return err
		}
	}
	// The old column is published under the twin's name until it is dropped, and so is the next twin if it takes that name between two readings of the catalog.
	for a.widening%3 != 0 {
		if err := session.transact(a.widen()); err != nil {
			return err
		}
	}
	return session.close()
}

// auditedColumns leaves out the one that migrations replace.
func auditedColumns(table string) []string {
	columns := []string{"id", "rev", "home", "confidential", "body"}
	if strings.Contains(table, "notes") {
		columns = append(columns, "twice")
	}
	if strings.HasPrefix(table, "shown_") {
		columns = append(columns, "traversal_path")
	}
	return columns
}

func (c *campaign) auditSecrets() {
	for _, table := range docTables {
		c.audit("siphon_"+table, strings.Join(auditedColumns("siphon_"+table), ", ")+", _siphon_deleted AS deleted")
		for _, shown := range []string{"shown_" + table, "shown_" + table + "__by_rev_desc"} {
			c.audit(shown, strings.Join(auditedColumns(shown), ", ")+", deleted")
		}
	}
}

// checkSecrets holds every row that was inserted to promise 8, also those that no viewer happened to see.
func (c *campaign) checkSecrets() {
	for _, table := range docTables {
		for _, audited := range []string{"siphon_" + table, "shown_" + table, "shown_" + table + "__by_rev_desc"} {
			names := auditedColumns(audited)
			rows, err := c.clickhouse.Query(c.Context(), c.expand("SELECT DISTINCT arrayMap(text -> left(assumeNotNull(text), 20), [toString("+
				strings.Join(names, "), toString(")+")]) FROM {name}.audit_"+audited+" WHERE NOT deleted"))
			c.must(err)
			var docs []doc
			for rows.Next() {
				var texts []string
				c.must(rows.Scan(&texts))
				columns := map[string]string{}
				for i, name := range names {
					columns[name] = texts[i]
				}
				d, err := parseDoc(columns)
				c.must(err)
				docs = append(docs, d)
			}
			c.must(rows.Err())
			c.must(c.author.oracle.checkRows(table, docs))
		}
	}
}
