package control

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"treeline/pkg/event"
	"treeline/pkg/kafka"
)

// DeadLetter names a row that could not be delivered. It holds no value but the key's, and
// is stored as JSON, for people to read. A tombstone follows once the row is delivered or gone.
type DeadLetter struct {
	Format int    `json:"format"`
	Table  string `json:"table"`
	// Key reads like id=7.
	Key     string        `json:"key"`
	Cause   string        `json:"cause"`
	Version event.Version `json:"version"`
	// Row is the record's key after the table's name.
	Row string `json:"-"`
}

// DeadLetterKey returns the record key of a row's dead letter.
func DeadLetterKey(table, row string) []byte { return []byte(table + " " + row) }

// Value returns the record's value.
func (d DeadLetter) Value() []byte {
	d.Format = 1
	value, _ := json.Marshal(d) // strings and numbers cannot fail
	return value
}

// ReadDeadLetters reads the letters that stand from a map of their topic.
func ReadDeadLetters(ctx context.Context, m *kafka.Map) ([]DeadLetter, error) {
	if err := m.Sync(ctx); err != nil {
		return nil, err
	}
	var letters []DeadLetter
	for key, value := range m.Values {
		var d DeadLetter
		if err := json.Unmarshal(value, &d); err != nil {
			return nil, fmt.Errorf("read a dead letter: %w", err)
		}
		d.Row = strings.TrimPrefix(key, d.Table+" ")
		letters = append(letters, d)
	}
	return letters, nil
}
