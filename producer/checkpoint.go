package producer

import (
	"bytes"
	"encoding/json"

	"treeline/pkg/control"
	"treeline/pkg/progress"
	"treeline/pkg/tracking"
)

// recordWriter adds records to the open Kafka transaction. A nil value deletes the key.
type recordWriter interface {
	Write(topic string, partition int32, key, value []byte)
}

// checkpoint writes the records of the checkpoint topic. They commit together with the events.
type checkpoint struct {
	writer recordWriter
	topic  string
	// touched holds the tables whose state may differ from saved, which is what the topic holds, as JSON.
	touched tableSet
	saved   map[string][]byte
	// failure is the first record that could not be encoded. It keeps the transaction from committing.
	failure error
}

func newCheckpoint(writer recordWriter, topic string) *checkpoint {
	return &checkpoint{writer: writer, topic: topic, saved: map[string][]byte{}}
}

func (c *checkpoint) touch(t *table) { c.touched.add(t) }

// finish writes the touched tables and the position, as the last records of a transaction.
func (c *checkpoint) finish(position *control.Position) error {
	for _, t := range c.touched.take() {
		c.saveTable(t.Table)
	}
	c.write(control.PositionRecord(position))
	return c.failure
}

func (c *checkpoint) saveTable(t *tracking.Table) {
	text, err := json.Marshal(t) // a fraction of the record's cost, and a reading of the catalog changes few tables
	if err == nil && bytes.Equal(text, c.saved[t.Name]) {
		return
	}
	c.saved[t.Name] = text
	c.write(control.TableRecord(t))
}

func (c *checkpoint) saveRest(topic string, r progress.Rest) { c.write(control.RestRecord(topic, &r)) }

func (c *checkpoint) withdrawRest(topic string) { c.write(control.RestRecord(topic, nil)) }

func (c *checkpoint) saveHeartbeat(h progress.Heartbeat) { c.write(control.HeartbeatRecord(h)) }

func (c *checkpoint) savePage(page *control.ParkedPage) { c.write(control.ParkedRecord(page)) }

func (c *checkpoint) write(key, value []byte, err error) {
	if err == nil {
		c.writer.Write(c.topic, 0, key, value)
	} else if c.failure == nil {
		c.failure = err
	}
}
