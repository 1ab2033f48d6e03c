package producer

import (
	"bytes"
	"context"
	"encoding/json"
	"slices"
	"time"

	"treeline/pkg/control"
)

func (p *producer) uncommitted() bool {
	return p.writer.Age() > 0 || slices.ContainsFunc(p.tables, func(t *table) bool { return len(t.waiting) > 0 }) || p.interimDue()
}

// markAndCommit lets the views show what it commits, unless the stream is within a transaction.
func (p *producer) markAndCommit(ctx context.Context) error {
	if p.interimDue() {
		if err := p.markInterim(ctx); err != nil {
			return err
		}
	}
	return p.commit(ctx)
}

// commit makes the events and the checkpoint durable together, and only then lets the slot advance.
func (p *producer) commit(ctx context.Context) error {
	p.lastCommit = time.Now()
	if err := p.completeAll(ctx); err != nil { // the position counts the waiting rows as sent
		return err
	}
	if err := p.sendWitness(ctx); err != nil {
		return err
	}
	for _, t := range p.tables {
		if t.touched {
			if err := p.save(t); err != nil {
				return err
			}
		}
	}
	key, value, err := control.PositionRecord(&p.position)
	if err != nil {
		return err
	}
	p.writer.Write(p.Config.CheckpointTopic(), 0, key, value)
	if _, err := p.writer.Commit(); err != nil {
		return err
	}
	if p.stream != nil && !p.meeting {
		p.stream.confirm(p.position.End)
	}
	return nil
}

func (p *producer) save(t *table) error {
	text, err := json.Marshal(t.Table) // a fraction of the record's cost, and most readings of the catalog change nothing
	if t.touched = false; err != nil || bytes.Equal(text, t.saved) {
		return err
	}
	key, value, err := control.TableRecord(t.Table)
	if err == nil {
		p.writer.Write(p.Config.CheckpointTopic(), 0, key, value)
	}
	t.saved = text
	return err
}
