package producer

import (
	"context"
	"fmt"

	"treeline/pkg/avro"
	"treeline/pkg/column"
	"treeline/pkg/event"
)

// scratch is reused from row to row.
type scratch struct {
	cells           []cell
	row, key, value []byte
	ends            []int // where each field ends in row
	inexact         event.Inexact
}

// origin is the source transaction behind an event, if there is one.
type origin struct {
	lsn  int64
	time event.Time
	// read says that the values are from the table, and so may be newer than the stream.
	read bool
}

// publish writes a row, with a known value for each of the table's columns, or sets it aside.
func (p *producer) publish(ctx context.Context, t *table, op event.Op, from origin, cells []cell) error {
	revision := t.Schema.Revision
	inexact, cause := p.encodeRow(t, op, cells)
	if t.Schema.Revision != revision {
		if err := p.register(ctx, t); err != nil {
			return err
		}
	}
	e := event.Event{Schema: t.schemaID, Op: op, Version: p.next(from.time), LSN: from.lsn, Inexact: p.inexact, Row: p.row}
	if from.read {
		e.Needs, t.lastRead = event.Sequence(e.Version), event.Sequence(e.Version)
	}
	t.unmarked = true
	if cause == "" {
		p.key = p.key[:0]
		for _, k := range t.key {
			p.key = append(p.key, p.row[p.ends[k]:p.ends[k+1]]...)
		}
		if size := len(p.key) + len(p.row) + len(p.inexact); size > p.Config.MaxRowBytes && op != event.Delete {
			cause = fmt.Sprintf("its size of %d bytes is over max_row_bytes, %d; shrink the row, or raise the limit or exclude the column and take a snapshot", size, p.Config.MaxRowBytes)
		}
	}

	if cause == "" {
		p.value = e.Append(p.value[:0])
		p.writer.Write(t.Schema.Topic, event.Partition(p.key, t.Schema.Partitions), p.key, p.value)
		p.countInexact(t, inexact)
	}
	if cause != "" && op != event.Delete {
		p.setAside(t, cells, cause, e.Version)
	} else if len(t.deadLetters) > 0 {
		p.delivered(t, cells)
	}
	if cap(p.row) > readBytes {
		p.row, p.value = nil, nil // one large row must not keep its memory
	}
	return nil
}

// encodeRow fills p.row and p.inexact. It widens columns where that makes a
// value exact, and returns how many are not, or why the row cannot be delivered.
func (p *producer) encodeRow(t *table, op event.Op, cells []cell) (inexact int64, cause string) {
	p.row, p.inexact, p.ends = p.row[:0], p.inexact[:0], append(p.ends[:0], 0)
	for i, value := range cells {
		c := &t.Schema.Columns[i]
		switch {
		case value.state == isText:
			row, fit := c.Type.Append(p.row, value.text)
			if fit == column.TooFar {
				c = p.widen(t, i, func(c *column.Column) { c.Type.Kind = column.FarDate })
				row, fit = c.Type.Append(p.row, value.text)
			}
			if p.row = row; fit == column.Exact {
				break
			}
			if c.Key > 0 || fit == column.Unfit && !c.Nullable {
				return 0, fmt.Sprintf("column %s, of type %s, cannot hold its value; change the value, or give the column the type String under types", c.Name, c.Type.ClickHouse(false))
			}
			p.inexact = p.inexact.Add(c.Name, value.text)
			inexact++
		case value.state == isMissing && len(c.Missing) > 0:
			p.row = append(p.row, c.Missing...)
		default:
			if !c.Nullable && op != event.Delete { // NOT NULL was dropped and set again between two readings
				p.widen(t, i, func(c *column.Column) { c.Nullable = true })
			}
			p.row = append(p.row, avro.Null)
		}
		p.ends = append(p.ends, len(p.row))
	}
	return inexact, ""
}

func (p *producer) widen(t *table, i int, change func(*column.Column)) *column.Column {
	c := t.Schema.Columns[i]
	change(&c)
	t.Revise(i, c, event.Revision(p.next(0)))
	t.touched = true
	return &t.Schema.Columns[i]
}

func (p *producer) countInexact(t *table, n int64) {
	if n == 0 {
		return
	}
	if t.Inexact == 0 {
		p.Log.Warn("table has values with no equivalent in ClickHouse; their text is in the column "+column.Inexact, "table", t.Name)
	}
	t.Inexact, t.touched = t.Inexact+n, true
}

// broadcast sends a sweep or a mark to every partition of a table.
func (p *producer) broadcast(t *table, e event.Event) {
	if t.Schema.Epoch == 0 {
		return // the table has never had columns
	}
	e.Schema, t.unmarked = t.schemaID, e.Op != event.Mark
	p.value = e.Append(p.value[:0])
	for partition := range t.Schema.Partitions {
		p.writer.Write(t.Schema.Topic, partition, event.ControlKey(e.Op), p.value)
	}
}
