package producer

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"treeline/pkg/column"
	"treeline/pkg/event"
)

// Compaction keeps only a key's last event, so each must be whole. A row with values
// that the stream left out waits for them to be read by key, and the table's later rows wait behind it.

const (
	maxWaitingRows = 1000
	lookupTries    = 4
)

type waitingRow struct {
	op      event.Op
	from    origin
	epoch   event.Version
	columns []column.Column // what cells follow
	cells   []cell
}

func unknown(c cell) bool { return c.state == isUnknown }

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
	t.waiting = append(t.waiting, row)
	return nil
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

// complete publishes the first waiting rows. A value read now may be newer than its
// event, and a row may be gone. Either way a later event follows, and puts it right.
func (p *producer) complete(ctx context.Context, t *table) error {
	t.lookupRows = max(t.lookupRows, 1)
	rows := t.waiting[:min(len(t.waiting), t.lookupRows)]
	var (
		wanted []int // places in the schema
		keys   = make([][]cell, len(rows))
	)
	for n := range rows {
		row := &rows[n]
		row.follow(t.Schema.Columns)
		if !slices.ContainsFunc(row.cells, unknown) {
			continue
		}
		for i, c := range row.cells {
			if unknown(c) && !slices.Contains(wanted, i) {
				wanted = append(wanted, i)
			}
		}
		keys[n] = row.cells
	}

	if wanted != nil {
		if _, err := p.passBarrier(ctx, 0); err != nil {
			return err
		}
		found, err := p.readByKey(ctx, t, slices.Concat(wanted, t.key), keys) // the key too, so that the reader checks its columns
		if err != nil {
			return err
		}
		t.lookupRows = found.nextSize(t.lookupRows, maxWaitingRows)
		n := 0
		for _, cells := range found.rows {
			n = askedAs(cells)
			for j, i := range wanted {
				if unknown(rows[n].cells[i]) {
					rows[n].cells[i] = cells[j]
				}
			}
		}
		if found.cut {
			rows = rows[:n+1]
		}
	}

	for _, row := range rows {
		if !slices.ContainsFunc(row.cells, unknown) {
			if err := p.publish(ctx, t, row.op, row.from, row.cells); err != nil {
				return err
			}
		}
	}
	clear(rows)
	t.waiting = t.waiting[len(rows):]
	return nil
}

// readByKey reads some columns of the rows whose keys are in the given ones, in their order. It skips nil.
func (p *producer) readByKey(ctx context.Context, t *table, places []int, rows [][]cell) (result, error) {
	var (
		s, key       = p.selection(t, places), p.selection(t, t.key)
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
	return p.reader.read(ctx, s, fmt.Sprintf("SELECT %s, k.column1 FROM (VALUES %s) AS k JOIN %s ON (%s) = (%s) ORDER BY k.column1",
		s.names(), strings.Join(keys, ", "), s.from(), key.names(), strings.Join(values, ", ")), parameters)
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
