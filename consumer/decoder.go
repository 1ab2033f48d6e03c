package consumer

import (
	"context"
	"fmt"

	"treeline/consumer/life"
	"treeline/pkg/event"
	"treeline/pkg/kafka"
	"treeline/pkg/registry"
)

// decoder is how to read the events of one schema. It has no projection for one of another epoch, or for one newer than the table's.
type decoder struct {
	*event.Schema
	id      event.SchemaID
	toTable *event.Projection
}

// decoders makes and keeps those for one table.
type decoders struct {
	registry *registry.Registry
	topic    kafka.Topic
	table    life.Table
	known    map[event.SchemaID]*decoder
}

func (d *decoders) find(ctx context.Context, id event.SchemaID) (*decoder, error) {
	if known := d.known[id]; known != nil {
		return known, nil
	}
	schema, err := d.registry.Schema(ctx, id)
	t := d.table
	switch {
	case err != nil:
		return nil, err
	case schema.Topic != d.topic.Name, t.Schema == nil && schema.Epoch == t.Epoch && schema.Revision < t.Revision:
		return nil, event.ErrUnknownSchema
	case schema.Partitions > d.topic.Partitions:
		return nil, fmt.Errorf("topic %s has been given more partitions", d.topic.Name)
	}
	found := &decoder{Schema: schema, id: id}
	if t.Schema != nil && schema.Epoch == t.Epoch && schema.Revision <= t.Revision {
		found.toTable = event.Project(schema, t.Schema)
	}
	d.known[id] = found
	return found, nil
}
