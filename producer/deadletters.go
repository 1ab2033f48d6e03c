package producer

import (
	"context"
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
				t.deadLetters[d.Key] = struct{}{}
			}
		}
	}
	return err
}

func (t *table) keyText(cells []cell) string {
	parts := make([]string, len(t.key))
	for i, k := range t.key {
		parts[i] = t.Schema.Columns[k].Name + "=" + string(cells[k].text)
	}
	return strings.ToValidUTF8(strings.Join(parts, ", "), "?")
}

func (p *producer) setAside(t *table, cells []cell, cause string, version event.Version) {
	key := t.keyText(cells)
	if _, known := t.deadLetters[key]; !known {
		t.SetAside, t.touched = t.SetAside+1, true
		if len(t.deadLetters) >= maxDeadLetters {
			return
		}
		t.deadLetters[key] = struct{}{}
		p.Log.Warn("row set aside; the dead-letter topic has its key", "table", t.Name, "cause", cause)
	}
	letter := control.DeadLetter{Table: t.Name, Key: key, Cause: cause, Version: version}
	p.writer.Write(p.Config.DeadLetterTopic(), 0, control.DeadLetterKey(t.Name, key), letter.Value())
}

// delivered withdraws the row's dead letter, if it has one.
func (p *producer) delivered(t *table, cells []cell) {
	key := t.keyText(cells)
	if _, known := t.deadLetters[key]; known {
		p.withdraw(t, key)
		t.SetAside, t.touched = t.SetAside-1, true
	}
}

func (p *producer) withdraw(t *table, key string) {
	delete(t.deadLetters, key)
	p.writer.Write(p.Config.DeadLetterTopic(), 0, control.DeadLetterKey(t.Name, key), nil)
}

// forgetUndelivered starts the table's counts afresh, when all its rows are gone or about to be read again.
func (p *producer) forgetUndelivered(t *table) {
	for key := range t.deadLetters {
		p.withdraw(t, key)
	}
	t.SetAside, t.Inexact, t.touched = 0, 0, true
}
