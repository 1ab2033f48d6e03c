package producer

import (
	"log/slog"
	"strings"

	"treeline/pkg/control"
	"treeline/pkg/event"
)

// maxDeadLetters bounds a table's named rows. Further ones are only counted, and only a reload clears them.
const maxDeadLetters = 10_000

// deadLetters keeps the rows that are set aside, on the dead-letter topic and in their tables' counts.
type deadLetters struct {
	log        *slog.Logger
	writer     recordWriter
	topic      string
	cursor     *cursor
	checkpoint *checkpoint

	// rows holds the names of the rows that have a letter, by their table's name.
	rows map[string]map[string]bool
}

func (d *deadLetters) remember(table, row string) {
	if d.rows[table] == nil {
		d.rows[table] = map[string]bool{}
	}
	d.rows[table][row] = true
}

func (d *deadLetters) setAside(t *table, cells []cell, cause string, version event.Version) {
	row := t.rowName(cells)
	if !d.rows[t.Name][row] {
		if t.SetAside == 0 && t.Complete() {
			t.SetAsideSince = d.cursor.position.AsOf
		}
		t.SetAside++
		d.checkpoint.touch(t)
		if len(d.rows[t.Name]) >= maxDeadLetters {
			return
		}
		d.remember(t.Name, row)
		d.log.Warn("row set aside; the dead-letter topic has its key", "table", t.Name, "cause", cause)
	}
	key := make([]string, len(t.output.key))
	for i, k := range t.output.key {
		key[i] = t.Schema.Columns[k].Name + "=" + string(cells[k].text)
	}
	letter := control.DeadLetter{Table: t.Name, Key: strings.Join(key, ", "), Cause: cause, Version: version}
	d.writer.Write(d.topic, 0, control.DeadLetterKey(t.Name, row), letter.Value())
}

// delivered withdraws the row's dead letter, if it has one.
func (d *deadLetters) delivered(t *table, cells []cell) {
	row := t.rowName(cells)
	if !d.rows[t.Name][row] {
		return
	}
	d.withdraw(t, row)
	t.SetAside--
	if t.SetAside == 0 {
		t.SetAsideSince = 0
	}
	d.checkpoint.touch(t)
}

func (d *deadLetters) withdrawAll(t *table) {
	for row := range d.rows[t.Name] {
		d.withdraw(t, row)
	}
	t.SetAside, t.SetAsideSince = 0, 0
	d.checkpoint.touch(t)
}

func (d *deadLetters) withdraw(t *table, row string) {
	delete(d.rows[t.Name], row)
	d.writer.Write(d.topic, 0, control.DeadLetterKey(t.Name, row), nil)
}
