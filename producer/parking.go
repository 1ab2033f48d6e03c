package producer

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"treeline/pkg/control"
	"treeline/pkg/event"
)

// parking keeps the keys of changed rows whose reading has to wait, so that only their own table is held up.
//
// The position counts those changes as sent, so their pages commit with it, and a page is deleted in the commit
// that has its rows. A table's Parked counts the rows of its pages. A reload sets it to 0, and that voids them.
type parking struct {
	catalog    *catalog
	checkpoint *checkpoint
	barrier    *barrier
	reader     *reader
	publisher  *publisher

	tables tableSet
	// changed lists the pages that differ from what is stored.
	changed  []*page
	lastPage int64
}

// parkingState is a table's parked rows.
type parkingState struct {
	pages []*page
	// names holds the rows of all pages. A row is read as it is by then, so it need not be parked twice.
	names map[string]bool
	bytes int
	// cause is what the last try has met, and failures counts the tries that failed for other reasons.
	cause    string
	failures int
	retry    backoff
}

type page struct {
	control.ParkedPage
	bytes           int
	stored, changed bool
}

const (
	maxPageBytes = 128 << 10
	// These bound the parked rows of all tables together.
	maxParkedRows  = 200_000
	maxParkedBytes = 16 << 20
)

// restore takes up a stored page. The table is nil if it has left the configuration.
func (p *parking) restore(t *table, stored *control.ParkedPage) {
	pg := &page{ParkedPage: control.ParkedPage{Table: stored.Table, Number: stored.Number}, stored: true}
	p.lastPage = max(p.lastPage, pg.Number)
	if t == nil {
		p.change(pg)
		return
	}
	t.parked.pages = append(t.parked.pages, pg)
	for _, row := range stored.Rows {
		p.put(t, pg, row)
	}
}

// add parks a change.
func (p *parking) add(t *table, op event.Op, key rowKey) {
	if t.Parked == 0 {
		p.dropPages(t)
	}
	s := &t.parked
	if s.names[key.name()] {
		return
	}
	if len(s.pages) == 0 || s.pages[len(s.pages)-1].closed() {
		p.lastPage++
		s.pages = append(s.pages, &page{ParkedPage: control.ParkedPage{Table: t.Name, Number: p.lastPage}})
	}
	last := s.pages[len(s.pages)-1]
	p.put(t, last, control.ParkedRow{Op: op, Key: key.clone()})
	p.change(last)
	t.Parked++
	p.checkpoint.touch(t)
}

// closed reports whether the page takes no more rows. One that is stored would have to be written again.
func (pg *page) closed() bool {
	return pg.stored || len(pg.Rows) >= maxWaitingRows || pg.bytes >= maxPageBytes
}

func (p *parking) put(t *table, pg *page, row control.ParkedRow) {
	if t.parked.names == nil {
		t.parked.names = map[string]bool{}
	}
	name := rowKey(row.Key).name()
	t.parked.names[name] = true
	t.parked.bytes += len(name)
	pg.bytes += len(name)
	pg.Rows = append(pg.Rows, row)
	p.tables.add(t)
}

// removeFirst takes rows that have been published off a table's first page.
func (p *parking) removeFirst(t *table, n int) {
	s := &t.parked
	pg := s.pages[0]
	for _, row := range pg.Rows[:n] {
		name := rowKey(row.Key).name()
		delete(s.names, name)
		s.bytes -= len(name)
	}
	pg.Rows = pg.Rows[n:]
	if len(pg.Rows) == 0 {
		s.pages = slices.Delete(s.pages, 0, 1)
	}
	p.change(pg)
	t.Parked -= int64(n)
	p.checkpoint.touch(t)
}

func (p *parking) change(pg *page) {
	if !pg.changed {
		pg.changed = true
		p.changed = append(p.changed, pg)
	}
}

func (p *parking) dropPages(t *table) {
	for _, pg := range t.parked.pages {
		pg.Rows = nil
		p.change(pg)
	}
	t.parked.pages, t.parked.names, t.parked.bytes = nil, nil, 0
}

// enforceBound reloads the tables that have parked the most, until the rest fits.
func (p *parking) enforceBound() {
	for {
		rows, bytes := 0, 0
		for _, t := range p.tables.members {
			rows, bytes = rows+len(t.parked.names), bytes+t.parked.bytes
		}
		if rows <= maxParkedRows && bytes <= maxParkedBytes {
			return
		}
		largest := slices.MaxFunc(p.tables.members, func(a, b *table) int { return cmp.Compare(a.parked.bytes, b.parked.bytes) })
		if largest.Parked > 0 {
			p.catalog.reload(largest, "too many of its changed rows wait to be read by key")
		}
		p.dropPages(largest)
	}
}

// save writes the pages that have changed, before a commit.
func (p *parking) save() {
	for _, t := range p.tables.members {
		if t.Parked == 0 {
			p.dropPages(t)
			t.parked = parkingState{}
		}
	}
	p.tables.removeIf(func(t *table) bool { return t.Parked == 0 })
	for _, pg := range p.changed {
		if pg.stored || len(pg.Rows) > 0 {
			p.checkpoint.savePage(&pg.ParkedPage)
		}
		pg.stored, pg.changed = true, false
	}
	p.changed = nil
}

// postpone puts off the next read of a table's parked rows, after an error for which mustWait holds.
func (p *parking) postpone(t *table, err error) {
	t.parked.cause = waitCause(err)
	t.parked.retry.extend()
}

func (p *parking) active() bool { return !p.tables.empty() }

// next returns a table whose parked rows are due another try, or nil.
func (p *parking) next() *table {
	for _, t := range p.tables.members {
		if t.Parked > 0 && t.parked.retry.over() {
			return t
		}
	}
	return nil
}

// resume publishes parked rows for about the length of one commit. The stream must be between transactions, with no row waiting.
func (p *parking) resume(ctx context.Context) error {
	for started := time.Now(); time.Since(started) < maxCommit; {
		t := p.next()
		if t == nil {
			return nil
		}
		err := p.readPage(ctx, t)
		switch {
		case mustWait(err):
			p.postpone(t, err)
		case p.reader.tableFault(err):
			t.parked.failures++
			if t.parked.failures >= lookupTries {
				p.catalog.reload(t, "rows could not be read by key: "+withoutValues(err).Error())
			}
			if err := p.catalog.refresh(ctx); err != nil {
				return err
			}
		case err != nil:
			return err
		}
	}
	return nil
}

// readPage publishes the rows of a table's first page, or as many as fit a read.
func (p *parking) readPage(ctx context.Context, t *table) error {
	if err := p.barrier.passFor(ctx, t); err != nil {
		return err
	}
	rows := t.parked.pages[0].Rows
	keys := make([]rowKey, len(rows))
	for n, row := range rows {
		keys[n] = row.Key
	}
	read, err := p.reader.readByKey(ctx, t, keys)
	if err != nil {
		return err
	}
	for n, found := range read.rows {
		if err := p.publisher.republish(ctx, t, rows[n].Op, keys[n], found); err != nil {
			return err
		}
	}
	p.removeFirst(t, len(read.rows))
	t.parked.failures, t.parked.retry = 0, backoff{}
	return nil
}

// trouble says why a table has parked rows.
func (p *parking) trouble(t *table) control.Report {
	cause := cmp.Or(t.parked.cause, "they could not be read before the restart")
	return control.Report{Text: fmt.Sprintf("table %s has changed rows (%d) that wait to be read by key, because %s", t.Name, t.Parked, cause)}
}
