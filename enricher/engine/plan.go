package engine

import (
	"bytes"
	"fmt"
	"reflect"

	"treeline/pkg/config"
	"treeline/pkg/event"
	"treeline/pkg/view"
)

// plan is the part of the state that changes with the configuration and with DDL.
type plan struct {
	Definition string          `json:"Definition"`
	Request    event.RequestID `json:"Request"`
	// Schemas holds the newest schema seen of each input. Older events are mapped onto it.
	Schemas map[string]*event.Schema `json:"Schemas"`
	// Basis is the inputs' epochs and the columns that the state was derived from. If it changes, the view is rebuilt.
	Basis  string        `json:"Basis"`
	Output *event.Schema `json:"Output"`
	// Bodies lists the layouts of stored rows, the present one last. A body is the view's row without its path, arrays and lookups.
	Bodies []*event.Schema `json:"Bodies"`
}

type basis struct {
	Epochs  []event.Epoch `json:"Epochs"`
	Binding view.Binding  `json:"Binding"`
}

// mapping is what has been derived from the plan so far.
type mapping struct {
	sources   map[event.SchemaID]*source
	oldBodies map[int]*event.Projection
	// body gives each column of the present body its place in the newest schema of the rows.
	body []int
	// key lists the places of the key's columns in the present body.
	key []int
}

// source is how to read the events of one schema.
type source struct {
	*event.Schema
	void             bool // its epoch is over
	toNewest, toBody *event.Projection
}

// source learns of a newer schema as a side effect, which may start a rebuild.
func (e *Engine) source(id event.SchemaID, table config.TableName) (*source, error) {
	if s := e.sources[id]; s != nil {
		return s, nil
	}
	schema, err := e.out.Schema(id)
	if err != nil {
		return nil, err
	}
	if schema.Topic != e.Config.TableTopic(table) {
		return nil, event.ErrUnknownSchema
	}
	newest := e.plan.Schemas[table.String()]
	if newest == nil || schema.Revision > newest.Revision {
		newest, e.plan.Schemas[table.String()] = schema, schema
		e.bind()
	}
	s := &source{Schema: schema, void: schema.Epoch < newest.Epoch, toNewest: event.Project(schema, newest)}
	if e.binding != nil {
		s.toBody = event.Project(schema, e.plan.Bodies[len(e.plan.Bodies)-1])
	}
	e.sources[id] = s
	return s, nil
}

// bind fits the view to the plan's schemas, and stores the plan.
func (e *Engine) bind() {
	e.mapping = mapping{sources: map[event.SchemaID]*source{}, oldBodies: map[int]*event.Projection{}}
	var now string
	if now, e.unbound = e.resolve(); e.unbound != nil {
		e.Progress.Settling = false // records are skipped from here on, so the next binding rebuilds
	} else if now != e.plan.Basis {
		e.rebuild()
	}
	if e.plan.Basis = now; e.binding != nil {
		e.shape()
	}
	if text := e.marshal(e.plan); !bytes.Equal(text, e.store.Get(key(planSpace))) {
		e.store.Set(key(planSpace), text)
	}
}

// errNoEvents is why a view is unbound until each input has shown its schema.
type errNoEvents struct{ table config.TableName }

func (e errNoEvents) Error() string {
	return fmt.Sprintf("table %s has no events yet; check that the producer runs and has it in its tables", e.table)
}

func (e *Engine) resolve() (string, error) {
	e.binding = nil
	var b basis
	schemas := map[config.TableName]*event.Schema{}
	for _, table := range e.Config.Inputs(e.View) {
		if schemas[table] = e.plan.Schemas[table.String()]; schemas[table] == nil {
			return "", errNoEvents{table}
		}
		b.Epochs = append(b.Epochs, schemas[table].Epoch)
	}
	binding, err := view.Bind(e.Config, e.View, schemas)
	if err != nil {
		return "", err
	}
	e.binding, b.Binding = binding, *binding
	b.Binding.Columns = nil // stored rows are mapped onto these as they are read
	return string(e.marshal(b)), nil
}

// shape gives the view the binding's columns. A mark announces a change of them.
func (e *Engine) shape() {
	columns, old := e.binding.Columns, e.plan.Output
	changed := old == nil || !reflect.DeepEqual(old.Columns, columns)
	if changed {
		version := e.next(0)
		e.plan.Output = &event.Schema{
			Format: event.Format, Topic: e.Config.ViewTopic(e.View.Name), Partitions: e.Output.Partitions,
			Epoch: event.Epoch(version), Revision: event.Revision(version), Columns: columns,
		}
		if old != nil {
			e.plan.Output.Epoch = old.Epoch
		}
		e.plan.Bodies = append(e.plan.Bodies, &event.Schema{Columns: e.binding.Own()})
	}
	for _, c := range e.plan.Bodies[len(e.plan.Bodies)-1].Columns {
		e.body = append(e.body, e.plan.Schemas[e.binding.Rows.String()].Index(c.ID))
	}
	e.key = e.plan.Bodies[len(e.plan.Bodies)-1].Key()
	var err error
	if e.schemaID, err = e.out.Register(e.plan.Output); err != nil {
		e.fail(err)
	} else if changed {
		e.mark(event.Version(e.plan.Output.Revision), promise{})
	}
}
