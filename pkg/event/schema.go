package event

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"treeline/pkg/avro"
	"treeline/pkg/column"
)

// Format is the version of the events' layout, stored in every schema.
const Format = 1

// Schema describes a topic's events at one time. It does not change once it is registered.
type Schema struct {
	Format int    `json:"format"`
	Topic  string `json:"topic"`
	// Epoch changes when old rows cannot be mapped onto the new columns, or keys
	// move between partitions. Every row is then sent again, and older events are void.
	Epoch Epoch `json:"epoch"`
	// Revision rises with every change of the schema.
	Revision   Revision        `json:"revision"`
	Partitions int32           `json:"partitions"`
	Columns    []column.Column `json:"columns,omitempty"`
	// Basis, on a shortcut's topic, identifies what the rows were made from, and how.
	Basis string `json:"basis,omitempty"`
	// Continues, on a view's topic, says that in this epoch an event with an LSN is a change that no earlier epoch had.
	Continues bool `json:"continues,omitempty"`
}

// ErrUnknownSchema reports a schema id that names no schema of Treeline's.
var ErrUnknownSchema = errors.New("unknown schema")

const envelope = `{"type":"record","name":"Event","namespace":"treeline","fields":[` +
	`{"name":"op","type":{"type":"enum","name":"Op","symbols":["INSERT","UPDATE","DELETE","READ","SWEEP","MARK"]}},` +
	`{"name":"version","type":"long"},{"name":"lsn","type":"long"},{"name":"as_of","type":"long"},` +
	`{"name":"old_path","type":"string"},{"name":"inexact","type":{"type":"map","values":"bytes"}},` +
	`{"name":"row","type":["null",{"type":"record","name":"Row","fields":[%s]}]}],"treeline":%s}`

// Avro returns the Avro schema, with s itself as its "treeline" property.
// Every field is nullable, because a delete carries only the key.
func (s *Schema) Avro() (string, error) {
	fields := make([]string, len(s.Columns))
	for i, name := range s.fieldNames() {
		fields[i] = fmt.Sprintf(`{"name":%q,"type":["null",%s],"default":null}`, name, s.Columns[i].Type.Avro())
	}
	self, err := json.Marshal(s)
	return fmt.Sprintf(envelope, strings.Join(fields, ","), self), err
}

var notAvroName = regexp.MustCompile(`^[0-9]|[^A-Za-z0-9_]`)

// fieldNames keeps the names that Avro allows and derives distinct ones for the rest.
func (s *Schema) fieldNames() []string {
	names := make([]string, len(s.Columns))
	for i, c := range s.Columns {
		names[i] = c.Name
	}
	for i, c := range s.Columns {
		if notAvroName.MatchString(c.Name) {
			name := notAvroName.ReplaceAllString(fmt.Sprintf("%s_%d", c.Name, c.ID), "_") // an id may be negative
			for slices.Contains(names, name) {
				name += "_"
			}
			names[i] = name
		}
	}
	return names
}

// ParseSchema is the inverse of Avro.
func ParseSchema(text string) (*Schema, error) {
	var outer struct {
		Treeline *Schema `json:"treeline"`
	}
	if err := json.Unmarshal([]byte(text), &outer); err != nil || outer.Treeline == nil {
		return nil, ErrUnknownSchema
	}
	s := outer.Treeline
	if s.Format != Format || slices.ContainsFunc(s.Columns, func(c column.Column) bool { return !c.Type.Valid() }) {
		return nil, fmt.Errorf("topic %s holds events of format %d that this release cannot read; upgrade Treeline", s.Topic, s.Format)
	}
	return s, nil
}

// Key returns the indexes of the key's columns, in the key's order.
func (s *Schema) Key() []int {
	var key []int
	for i, c := range s.Columns {
		if c.Key > 0 {
			key = append(key, i)
		}
	}
	slices.SortFunc(key, func(a, b int) int { return s.Columns[a].Key - s.Columns[b].Key })
	return key
}

// Index returns the place of the column with the given id, or -1.
func (s *Schema) Index(id int) int {
	return slices.IndexFunc(s.Columns, func(c column.Column) bool { return c.ID == id })
}

// Split cuts a row into one field for each column, appended to fields.
func (s *Schema) Split(fields []column.Field, row []byte) ([]column.Field, error) {
	r := avro.NewReader(row)
	for i := range s.Columns {
		fields = append(fields, s.Columns[i].Type.Cut(&r))
	}
	if len(r.Rest()) > 0 {
		r.Fail()
	}
	return fields, r.Err()
}
