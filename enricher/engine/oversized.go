package engine

import (
	"fmt"
	"strconv"
	"strings"

	"treeline/enricher/port"
	"treeline/pkg/control"
	"treeline/pkg/event"
)

// oversized is the set of rows that are set aside, because Kafka would refuse their records and so stop the view.
//
// Such a row's last published version stays in the view, and no mark is passed on while there is one. It is tried again
// when it changes, when its arrays or lookups do, and after a start. Progress.SetAside counts the entries, and each row has a flag.
type oversized struct {
	store    port.Store
	progress *Progress
	limit    int
}

// namedRows is how many keys a report lists, and maxKeyText how much it shows of each value.
const (
	namedRows  = 20
	maxKeyText = 200
)

// fits counts all that the row's record has in the view or in the changelog, except paths, for which the limit leaves room.
func (o *oversized) fits(rowKey []byte, r *row, arrays []byte) bool {
	size := len(rowKey) + len(r.body) + len(r.inexact) + len(arrays) + len(r.pointers) + len(r.fields) + len(r.texts)
	return size <= o.limit && !isOverflow(arrays)
}

// add sets a row aside where it was last published. The caller stores it.
func (o *oversized) add(rowKey []byte, r *row) {
	if !r.setAside {
		o.store.Set(key(oversizeSpace, rowKey), present)
		o.progress.SetAside++
	}
	if !r.unpublished {
		r.op, r.lsn = event.Update, 0
	}
	r.setAside, r.unpublished = true, true
	r.round = o.progress.Round // No move scan that has begun may override its path.
	r.fields, r.texts = nil, nil
}

// remove does nothing for a row that is not set aside. The caller stores or deletes it.
func (o *oversized) remove(rowKey []byte, r *row) {
	if r.setAside {
		o.store.Delete(key(oversizeSpace, rowKey))
		o.progress.SetAside--
		r.setAside = false
	}
}

func (o *oversized) report(view string, body *event.Schema, asOf event.Time) control.Report {
	rows := "1 row"
	if o.progress.SetAside > 1 {
		rows = fmt.Sprintf("%d rows", o.progress.SetAside)
	}
	text := fmt.Sprintf("view %s has %s set aside, over the limit of %d bytes for a row with its arrays and lookups; "+
		"remove links, shorten the values or raise max_row_bytes, and the view goes on by itself", view, rows, o.limit)

	var keys []string
	prefix := key(oversizeSpace)
	for k := range o.store.Scan(prefix, after(prefix)) {
		if len(keys) == namedRows {
			keys = append(keys, fmt.Sprintf("and %d more", o.progress.SetAside-namedRows))
			break
		}
		keys = append(keys, describeKey(body, k[len(prefix):]))
	}
	return control.Report{Text: text, AsOf: asOf}.WithKeys(keys)
}

// describeKey returns a row's key as, for example, id=7.
func describeKey(body *event.Schema, rowKey []byte) string {
	fields := control.RepairRow{Key: appendRecordKey(nil, rowKey)}.Fields(body)
	if fields == nil {
		return "a damaged key"
	}
	var parts []string
	for _, i := range body.Key() {
		c := body.Columns[i]
		text := string(c.Type.AppendText(nil, fields[i]))
		if len(text) > maxKeyText {
			text = text[:maxKeyText] + "..."
		}
		if c.Type.Kind.IsText() { // Text can hold commas, or codes for the terminal.
			text = strconv.Quote(text)
		}
		parts = append(parts, c.Name+"="+text)
	}
	return strings.Join(parts, ", ")
}
