package follower

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"treeline/enricher/port"
	"treeline/pkg/column"
	"treeline/pkg/event"
	"treeline/pkg/shortcut"
	"treeline/pkg/view"
)

// format is the version of the store's layout, which is also the changelog's. Any other is rebuilt from the view's topic.
const format = 1

// The first byte of a key says what it holds. None is one that the engine's changelog leaves out.
const (
	planSpace     = 'P' // the plan
	progressSpace = 'S' // the Progress
	rowSpace      = 'k' // key: a row's sort key, or its share of the counts
	groupSpace    = 'g' // group: its tally
)

// Progress is the part of the state that changes with every commit.
type Progress struct {
	// Counter gives all of the shortcut's versions.
	Counter event.Version `json:"Counter"`
	port.Reading
}

// plan is the part of the state that changes with the configuration and with DDL.
type plan struct {
	Format  int             `json:"Format"`
	Input   port.Topic      `json:"Input"`
	Output  port.Topic      `json:"Output"`
	Request event.RequestID `json:"Request"`
	// Newest is the newest schema seen of the view. Older events are mapped onto it.
	Newest *event.Schema `json:"Newest"`
	// Scouted says that the topic has been read once for its schemas alone. Its history could else bring back a column that has been excluded since.
	Scouted bool `json:"Scouted"`
	// Schema is the shortcut's. If its basis changes, the shortcut is rebuilt.
	Schema *event.Schema `json:"Schema"`
}

// A decoder reads the events of one schema. It has no projection if its epoch is over.
type decoder struct {
	epoch  event.Epoch
	toView *event.Projection
}

// Open continues from the state in the store. If that does not fit the setup, it starts a new one.
func Open(setup Setup, store port.Store, out port.Output) (*Follower, error) {
	f := &Follower{Setup: setup, store: store, marks: make([]event.Event, setup.Input.Partitions), decoders: map[event.SchemaID]*decoder{}}
	f.out = writer{Output: out, partitions: setup.Output.Partitions, counter: &f.Progress.Counter}
	if stored := store.Get([]byte{planSpace}); stored != nil {
		if err := errors.Join(json.Unmarshal(stored, &f.plan), json.Unmarshal(store.Get([]byte{progressSpace}), &f.Progress)); err != nil {
			return nil, fmt.Errorf("read the stored state of %s: %w", setup.Shortcut.Name, err)
		}
	}
	if f.plan.Format != format || f.plan.Input != setup.Input || f.plan.Output != setup.Output || f.plan.Request < setup.Request {
		f.plan = plan{Format: format, Input: setup.Input, Output: setup.Output, Request: setup.Request}
		f.rebuild()
		return f, put(f.store, planSpace, f.plan)
	}
	return f, f.bind()
}

// rebuild drops all but the plan, and goes back to the start of the view's topic.
func (f *Follower) rebuild() {
	f.store.Clear()
	f.Progress = Progress{Counter: max(f.Progress.Counter, event.Version(f.Now), event.Version(f.Request)), Reading: port.NewReading(int(f.Input.Partitions))}
	f.plan.Schema, f.Rebuilt = nil, true
}

// Save publishes what was held back, and writes the progress. Call it before each commit.
func (f *Follower) Save() error {
	if f.keeper != nil {
		f.keeper.flush()
	}
	f.Gathering = true
	return put(f.store, progressSpace, f.Progress)
}

// put stores the plan or the progress as JSON.
func put[T plan | Progress](store port.Store, space byte, value T) error {
	text, err := json.Marshal(value)
	if err == nil {
		store.Set([]byte{space}, text)
	}
	return err
}

// decoder learns of a newer schema as a side effect, which may start a rebuild.
func (f *Follower) decoder(id event.SchemaID) (*decoder, error) {
	if s := f.decoders[id]; s != nil {
		return s, nil
	}
	schema, err := f.out.Schema(id)
	if err != nil {
		return nil, err
	}
	if schema.Topic != f.Config.ViewTopic(f.Shortcut.View.Name) {
		return nil, event.ErrUnknownSchema
	}
	if f.plan.Newest == nil || schema.Revision > f.plan.Newest.Revision {
		f.plan.Newest = schema
		if err := f.bind(); err != nil {
			return nil, err
		}
	}
	s := &decoder{epoch: schema.Epoch}
	if f.keeper != nil && schema.Epoch == f.plan.Newest.Epoch {
		s.toView = event.Project(schema, f.view)
	}
	f.decoders[id] = s
	return s, nil
}

// endScouting starts the work proper, once the topic's history has shown all its schemas.
func (f *Follower) endScouting() error {
	if f.plan.Newest == nil || f.Progress.InHistory() {
		return nil
	}
	f.plan.Scouted = true
	return f.bind()
}

// bind fits the shortcut to the view's newest schema, and stores the plan.
func (f *Follower) bind() error {
	if !f.plan.Scouted {
		return put(f.store, planSpace, f.plan)
	}
	if f.keeper != nil {
		f.keeper.flush()
	}
	columns := slices.DeleteFunc(slices.Clone(f.plan.Newest.Columns), func(c column.Column) bool { return !view.Shows(f.Config, f.Shortcut.View, c) })
	f.view, f.decoders = &event.Schema{Columns: columns}, map[event.SchemaID]*decoder{}
	f.key = f.view.Key()[1:] // the first is the path

	var layout shortcut.Layout
	if f.Shortcut.Order != nil {
		order := shortcut.BindOrder(f.Config, f.Shortcut, columns)
		layout, f.keeper = order.Layout, &sorter{order: order, store: f.store, out: &f.out}
	} else {
		counts := shortcut.BindCounts(f.Shortcut.View, columns)
		layout, f.keeper = counts.Layout, &counter{counts: counts, reading: &f.Progress.Reading, store: f.store, out: &f.out, changes: map[string]*shortcut.Tally{}}
	}
	basis := layout.Basis(f.plan.Newest.Epoch)
	if f.plan.Schema == nil || f.plan.Schema.Basis != basis {
		f.rebuild()
	}
	if err := f.shape(layout.Columns, basis); err != nil {
		return err
	}
	return put(f.store, planSpace, f.plan)
}

// shape gives the shortcut its columns. A mark announces a change of them.
func (f *Follower) shape(columns []column.Column, basis string) (err error) {
	old := f.plan.Schema
	changed := old == nil || !slices.EqualFunc(old.Columns, columns, column.Column.Equal)
	if changed {
		version := f.out.next(event.Version(f.plan.Newest.Epoch)) // whoever has asked for the view's rebuild waits for epochs as late as that
		f.plan.Schema = &event.Schema{
			Format: event.Format, Topic: f.Config.ViewTopic(f.Shortcut.Name), Partitions: f.Output.Partitions,
			Epoch: event.Epoch(version), Revision: event.Revision(version), Columns: columns, Basis: basis,
		}
		if old != nil {
			f.plan.Schema.Epoch = old.Epoch
		}
	}
	if f.out.schema, err = f.out.Register(f.plan.Schema); err == nil && changed {
		f.out.mark(0, 0)
	}
	return err
}
