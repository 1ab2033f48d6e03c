package e2e

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// The oracle knows every state that a part of the source has had, and holds the API's answers to promises 8 and 9.
// It shares no code with the services.

// doc is one version of a row. Every change gives it a new rev, and a new body starts with the rev that wrote it.
type doc struct {
	id, rev, home, bodyRev int
	confidential           bool
}

// docKey names a row of one of the tables.
type docKey struct {
	table string
	id    int
}

// access is a user's grant on a home, or their place among a row's watchers, or as its owner.
type access struct{ user, to int }

// moment is the state after one commit.
type moment struct {
	// ended is when the commit had returned. It is zero while that is awaited.
	ended                    time.Time
	docs                     map[docKey]doc
	grants, watchers, owners map[access]bool
}

func (m moment) clone() moment {
	return moment{docs: maps.Clone(m.docs), grants: maps.Clone(m.grants), watchers: maps.Clone(m.watchers), owners: maps.Clone(m.owners)}
}

// oracle is safe for concurrent use.
type oracle struct {
	mu      sync.Mutex
	history []moment
	// written gives the first moment of each version, by its table and rev.
	written map[docKey]int
}

func newOracle() *oracle {
	empty := moment{ended: time.Unix(0, 0), docs: map[docKey]doc{}, grants: map[access]bool{}, watchers: map[access]bool{}, owners: map[access]bool{}}
	return &oracle{history: []moment{empty}, written: map[docKey]int{}}
}

func (o *oracle) latest() moment {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.history[len(o.history)-1].clone()
}

// commit records a state before the transaction that makes it runs, since a reader may see it before that returns.
func (o *oracle) commit(m moment, transact func() error) error {
	o.mu.Lock()
	at := len(o.history)
	o.history = append(o.history, m)
	for key, d := range m.docs {
		if version := (docKey{key.table, d.rev}); o.written[version] == 0 {
			o.written[version] = at
		}
	}
	o.mu.Unlock()

	err := transact()
	o.mu.Lock()
	defer o.mu.Unlock()
	o.history[at].ended = time.Now()
	return err
}

// existed returns the moment at which a row's values were written, or an error if the source never held them together.
func (o *oracle) existed(table string, d doc) (int, error) {
	at := o.written[docKey{table, d.rev}]
	if source := o.history[at].docs[docKey{table, d.id}]; source != d {
		return 0, fmt.Errorf("a row that never existed: %s has %+v, where the source had %+v", table, d, source)
	}
	return at, nil
}

// withBody completes a row whose body was not asked for.
func (o *oracle) withBody(table string, d doc) doc {
	o.mu.Lock()
	defer o.mu.Unlock()
	d.bodyRev = o.history[o.written[docKey{table, d.rev}]].docs[docKey{table, d.id}].bodyRev
	return d
}

// checkRows holds rows that were once inserted to promise 8.
func (o *oracle) checkRows(table string, rows []doc) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, d := range rows {
		if _, err := o.existed(table, d); err != nil {
			return err
		}
	}
	return nil
}

// checkAnswer takes all the rows of a view that a user was shown.
func (o *oracle) checkAnswer(table string, user int, asOf time.Time, rows []doc) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	start := len(o.history) - 1
	for o.history[start].ended.IsZero() || !o.history[start].ended.Before(asOf) {
		start--
	}

	shown := map[int]bool{}
	for _, d := range rows {
		written, err := o.existed(table, d)
		if err != nil {
			return err
		}
		mayRead := func(m moment) bool {
			return m.grants[access{user, d.home}] || m.watchers[access{user, d.id}] || m.owners[access{user, d.id}]
		}
		switch {
		case shown[d.id]:
			return fmt.Errorf("%s shows row %d twice", table, d.id)
		case written <= start && o.history[start].docs[docKey{table, d.id}] != d:
			return fmt.Errorf("a commit before asOf is missing: %s has %+v, which was replaced by commit %d", table, d, start)
		case d.confidential && !slices.ContainsFunc(o.history[written:], mayRead):
			return fmt.Errorf("a late revoke: user %d sees %+v of %s, which was written after they lost access", user, d, table)
		case d.confidential && !slices.ContainsFunc(o.history[start:], mayRead):
			return fmt.Errorf("a revoke before asOf is missing: user %d sees %+v of %s", user, d, table)
		}
		shown[d.id] = true
	}
	for key := range o.history[start].docs {
		if key.table == table && !shown[key.id] && visibleThroughout(o.history[start:], key, user) {
			return fmt.Errorf("a commit before asOf is missing: user %d does not see row %d of %s, which they could since commit %d", user, key.id, table, start)
		}
	}
	return nil
}

// visibleThroughout reports whether a user may see a row, whichever of the moments its values and their rights are each from.
func visibleThroughout(moments []moment, key docKey, user int) bool {
	always := func(holds func(moment) bool) bool {
		return !slices.ContainsFunc(moments, func(m moment) bool { return !holds(m) })
	}
	watching := always(func(m moment) bool { return m.watchers[access{user, key.id}] })
	owning := always(func(m moment) bool { return m.owners[access{user, key.id}] })
	granted := map[int]bool{}
	for _, home := range docHomes {
		granted[home] = always(func(m moment) bool { return m.grants[access{user, home}] })
	}
	return always(func(m moment) bool {
		d, exists := m.docs[key]
		return exists && (!d.confidential || watching || owning || granted[d.home])
	})
}

// parseDoc reads a row from its columns' texts. Those that follow from others have to agree with them.
func parseDoc(columns map[string]string) (doc, error) {
	number := func(text string) int {
		n, _ := strconv.Atoi(text) // anything else matches no version
		return n
	}
	tag, _, _ := strings.Cut(columns["body"], " ")
	d := doc{id: number(columns["id"]), rev: number(columns["rev"]), home: number(columns["home"]), bodyRev: number(tag), confidential: columns["confidential"] == "true"}
	for name, want := range map[string]int{"weight": d.rev, "twice": 2 * d.rev} {
		if got, present := columns[name]; present && number(got) != want {
			return d, fmt.Errorf("a row that never existed: %+v has %s = %q", d, name, got)
		}
	}
	if path, present := columns["traversal_path"]; present && !strings.HasSuffix(path, "/"+columns["home"]+"/") {
		return d, fmt.Errorf("a row that never existed: %+v is under %s", d, path)
	}
	return d, nil
}
