package producer

import (
	"context"
	"strconv"
	"strings"

	"treeline/pkg/control"
	"treeline/pkg/event"
)

// maxDeadLetters bounds a table's named rows. Further ones are only counted, and only a reload clears them.
const maxDeadLetters = 10_000

func (p *producer) readDeadLetters(ctx context.Context) error {
	records := p.Kafka.Map(p.Config.DeadLetterTopic())
	defer records.Close()
	letters, err := control.ReadDeadLetters(ctx, records)
	for _, t := range p.tables {
		for _, d := range letters {
			if d.Table == t.Name {
				t.deadLetters[d.Row] = struct{}{}
			}
		}
	}
	return err
}

// rowName tells a row by its key's values alone, since the key's columns may be renamed.
func (t *table) rowName(cells []cell) string {
	values := make([]string, len(t.key))
	for i, k := range t.key {
		values[i] = strconv.Quote(string(cells[k].text))
	}
	return strings.Join(values, ",")
}

func (p *producer) setAside(t *table, cells []cell, cause string, version event.Version) {
	row := t.rowName(cells)
	if _, known := t.deadLetters[row]; !known {
		if t.SetAside == 0 && t.Complete() {
			t.SetAsideSince = p.position.AsOf
		}
		t.SetAside, t.touched = t.SetAside+1, true
		if len(t.deadLetters) >= maxDeadLetters {
			return
		}
		t.deadLetters[row] = struct{}{}
		p.Log.Warn("row set aside; the dead-letter topic has its key", "table", t.Name, "cause", cause)
	}
	key := make([]string, len(t.key))
	for i, k := range t.key {
		key[i] = t.Schema.Columns[k].Name + "=" + string(cells[k].text)
	}
	letter := control.DeadLetter{Table: t.Name, Key: strings.Join(key, ", "), Cause: cause, Version: version}
	p.writer.Write(p.Config.DeadLetterTopic(), 0, control.DeadLetterKey(t.Name, row), letter.Value())
}

// delivered withdraws the row's dead letter, if it has one.
func (p *producer) delivered(t *table, cells []cell) {
	row := t.rowName(cells)
	if _, known := t.deadLetters[row]; known {
		p.withdraw(t, row)
		t.SetAside, t.touched = t.SetAside-1, true
		if t.SetAside == 0 {
			t.SetAsideSince = 0
		}
		p.sweepIfDelivered(t)
	}
}

func (p *producer) withdraw(t *table, row string) {
	delete(t.deadLetters, row)
	p.writer.Write(p.Config.DeadLetterTopic(), 0, control.DeadLetterKey(t.Name, row), nil)
}

// forgetUndelivered starts the table's counts afresh, when all its rows are gone or about to be read again.
func (p *producer) forgetUndelivered(t *table) {
	for row := range t.deadLetters {
		p.withdraw(t, row)
	}
	t.SetAside, t.SetAsideSince, t.Unswept, t.Inexact, t.touched = 0, 0, 0, 0, true
}
