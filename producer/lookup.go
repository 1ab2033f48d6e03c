package producer

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"treeline/pkg/column"
	"treeline/pkg/config"
	"treeline/pkg/event"
)

// Compaction keeps only a key's last event, so each must be whole. A row with values that the stream left out
// waits to be read by key, and the table's later rows wait behind it. The row may have changed again since its event,
// so it is published whole as it is read, or as a delete if it is gone. Part of one and part of the other never existed.

const (
	maxWaitingRows = 1000
	lookupTries    = 4
)

type waitingRow struct {
	op      event.Op
	from    origin
	epoch   event.Epoch
	columns []column.Column // what cells follow
	cells   []cell
	// followed says that a later change of the same key is waiting too.
	followed bool
}

func unknown(c cell) bool { return c.state == isUnknown }

func (row *waitingRow) incomplete() bool { return slices.ContainsFunc(row.cells, unknown) }

// submit publishes a streamed row, or makes it wait.
func (p *producer) submit(ctx context.Context, t *table, op event.Op, cells []cell) error {
	from := origin{lsn: int64(p.position.Commit), time: p.position.CommitTime}
	if len(t.waiting) == 0 && !slices.ContainsFunc(cells, unknown) {
		return p.publish(ctx, t, op, from, cells)
	}
	row := waitingRow{op: op, from: from, epoch: t.Schema.Epoch, columns: t.Schema.Columns, cells: slices.Clone(cells)}
	for i, c := range cells {
		row.cells[i].text = bytes.Clone(c.text)
		p.waitingBytes += len(c.text) + 32
	}
	t.enqueue(row)
	return nil
}

// enqueue adds a row to those that wait. Changes of one key that would all get the same reading become one.
func (t *table) enqueue(row waitingRow) {
	if len(t.waiting) == 0 {
		t.lastWaiting = map[string]int{}
	}
	name := t.rowName(row.cells)
	if i, found := t.lastWaiting[name]; found {
		last := &t.waiting[i]
		if last.epoch == row.epoch && last.incomplete() && row.incomplete() && !t.changesPlace(last, &row) {
			row.op, row.from.lsn = last.op, last.from.lsn
			*last = row
			return
		}
		last.followed = true
	}
	t.lastWaiting[name] = len(t.waiting)
	t.waiting = append(t.waiting, row)
}

func (p *producer) completeIfFull(ctx context.Context, t *table) error {
	if len(t.waiting) < maxWaitingRows && p.waitingBytes < readBudget {
		return nil
	}
	return p.completeAll(ctx)
}

// completeAll publishes every waiting row.
func (p *producer) completeAll(ctx context.Context) error {
	for _, t := range p.tables {
		for failures := 0; len(t.waiting) > 0; {
			if t.Stalled() || t.waiting[0].epoch != t.Schema.Epoch { // a reload covers it
				t.waiting = t.waiting[1:]
				continue
			}
			err := p.complete(ctx, t)
			if p.reader.tableFault(err) {
				if failures++; failures == lookupTries {
					p.reload(t, "rows could not be read by key: "+withoutValues(err).Error())
					break
				}
				err = p.refresh(ctx)
			}
			if err != nil {
				return err
			}
		}
		t.waiting = nil
	}
	p.waitingBytes = 0
	return nil
}

// complete publishes the first waiting rows.
func (p *producer) complete(ctx context.Context, t *table) error {
	t.lookupRows = max(t.lookupRows, 1)
	rows := t.waiting[:min(len(t.waiting), t.lookupRows)]
	keys, found := make([][]cell, len(rows)), make([][]cell, len(rows))
	for n := range rows {
		if rows[n].follow(t.Schema.Columns); rows[n].incomplete() {
			keys[n] = rows[n].cells
		}
	}
	if slices.ContainsFunc(keys, func(key []cell) bool { return key != nil }) {
		_, err := p.passBarrier(ctx, 0)
		if err != nil {
			return err
		}
		if found, err = p.readByKey(ctx, t, keys); err != nil {
			return err
		}
	}

	rows = rows[:len(found)]
	for n, row := range rows {
		if err := p.publishWaiting(ctx, t, row, found[n]); err != nil {
			return err
		}
	}
	clear(rows)
	t.waiting = t.waiting[len(rows):]
	return nil
}

// publishWaiting takes what was read for a row that is incomplete, which is nil if the row is gone.
func (p *producer) publishWaiting(ctx context.Context, t *table, row waitingRow, read []cell) error {
	if !row.incomplete() {
		return p.publish(ctx, t, row.op, row.from, row.cells)
	}
	if read == nil && row.followed {
		return nil
	}
	if t.misplaces(row.cells, read) {
		p.runAhead(t)
		row.from.lsn = 0 // or the enricher would take the move for as old as the event
	}
	row.from.read = true
	if read == nil {
		return p.publish(ctx, t, event.Delete, row.from, t.onlyKey(row.cells))
	}
	return p.publish(ctx, t, row.op, row.from, read)
}

// changesPlace reports whether the later of two waiting rows may have another place in the tree.
func (t *table) changesPlace(earlier, later *waitingRow) bool {
	return t.placing != nil && (&earlier.columns[0] != &later.columns[0] || t.misplaces(earlier.cells, later.cells))
}

// misplaces reports whether a row, as it was read, has another place in the tree than its event gives it.
func (t *table) misplaces(streamed, read []cell) bool {
	for i, c := range t.Schema.Columns {
		if !config.AnyMatches(t.placing, c.Name) && !config.AnyMatches(t.placing, c.Former...) {
			continue
		}
		if read == nil || streamed[i].state == isNull && read[i].state != isNull || streamed[i].state == isText && !bytes.Equal(streamed[i].text, read[i].text) {
			return true
		}
	}
	return false
}

// onlyKey sets all but the key's cells to NULL.
func (t *table) onlyKey(cells []cell) []cell {
	for i, c := range t.Schema.Columns {
		if c.Key == 0 {
			cells[i] = cell{state: isNull}
		}
	}
	return cells
}

// readByKey returns the table's present row for each of the given ones, or nil where that is nil or the row is gone.
// If they do not all fit a read, it returns the first.
func (p *producer) readByKey(ctx context.Context, t *table, rows [][]cell) ([][]cell, error) {
	var (
		s, key       = p.selection(t, t.allPlaces()), p.selection(t, t.key)
		keys, values []string
		parameters   [][]byte
	)
	for n, cells := range rows {
		if cells == nil {
			continue
		}
		keys = append(keys, fmt.Sprintf("(%d, %s)", n, key.parameters(len(parameters))))
		for _, k := range t.key {
			parameters = append(parameters, cells[k].text)
		}
	}
	for i := range t.key {
		values = append(values, fmt.Sprintf("k.column%d", i+2))
	}
	read, err := p.reader.read(ctx, s, fmt.Sprintf("SELECT %s, k.column1 FROM (VALUES %s) AS k JOIN %s ON (%s) = (%s) ORDER BY k.column1",
		s.names(), strings.Join(keys, ", "), s.from(), key.names(), strings.Join(values, ", ")), parameters)
	if err != nil {
		return nil, err
	}
	t.lookupRows = read.nextSize(max(t.lookupRows, 1), maxWaitingRows)

	found := make([][]cell, len(rows))
	for _, cells := range read.rows {
		if n := askedAs(cells); t.sameKey(rows[n], cells) {
			found[n] = cells[:len(cells)-1]
		}
	}
	if read.cut {
		found = found[:askedAs(read.rows[len(read.rows)-1])+1]
	}
	return found, nil
}

// sameKey compares as ClickHouse does. To PostgreSQL 1.1 equals 1.10.
func (t *table) sameKey(a, b []cell) bool {
	return !slices.ContainsFunc(t.key, func(k int) bool {
		if bytes.Equal(a[k].text, b[k].text) {
			return false
		}
		x, _ := t.Schema.Columns[k].Type.Append(nil, a[k].text)
		y, _ := t.Schema.Columns[k].Type.Append(nil, b[k].text)
		return !bytes.Equal(x, y)
	})
}

// askedAs returns which of readByKey's rows led to a row of its result.
func askedAs(found []cell) int {
	n, _ := strconv.Atoi(string(found[len(found)-1].text)) // the query put it there
	return n
}

// follow rearranges the row for columns that have changed while it waited.
func (row *waitingRow) follow(columns []column.Column) {
	if &columns[0] == &row.columns[0] {
		return
	}
	cells := make([]cell, len(columns))
	for i, c := range columns {
		switch was := slices.IndexFunc(row.columns, func(old column.Column) bool { return old.ID == c.ID }); {
		case was >= 0:
			cells[i] = row.cells[was]
		case row.op == event.Delete:
			cells[i].state = isNull
		default:
			cells[i].state = isUnknown
		}
	}
	row.columns, row.cells = columns, cells
}
