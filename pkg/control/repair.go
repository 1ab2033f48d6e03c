package control

import (
	"context"
	"strconv"
	"strings"

	"treeline/pkg/avro"
	"treeline/pkg/column"
	"treeline/pkg/event"
)

// Repair asks the producer or the enricher to publish some rows again, as it finds them. It names no
// value but keys and paths, so carrying it out late, or twice, leaves no row wrong.
type Repair struct {
	// At is the source's time of asking. It tells a target's repairs apart, and the rows outrank it.
	At   event.Time  `json:"at"`
	Rows []RepairRow `json:"rows"`
}

// RepairRow is a row that differs.
type RepairRow struct {
	// Key is the record key of the row on its table's topic.
	Key []byte `json:"key"`
	// Paths is where ClickHouse has a view's row.
	Paths [][]byte `json:"paths,omitempty"`
}

// Fields returns a row that holds only the key, or nil if the key is not one of the schema's.
func (r RepairRow) Fields(s *event.Schema) []column.Field {
	fields, key := make([]column.Field, len(s.Columns)), avro.NewReader(r.Key)
	for _, k := range s.Key() {
		if fields[k] = s.Columns[k].Type.Cut(&key); fields[k].IsNull() {
			return nil
		}
	}
	if key.Err() != nil || len(key.Rest()) > 0 {
		return nil
	}
	return fields
}

const repairPrefix = "repair/"

var repairs = newCodec[Repair]("repair")

func (r Repair) key(target string) string {
	return repairPrefix + strconv.FormatInt(int64(r.At), 10) + "/" + target
}

// AskRepair stores a repair. It stands until it is withdrawn.
func (b *Board) AskRepair(ctx context.Context, target string, r Repair) error {
	value, err := repairs.encode(&r)
	if err != nil {
		return err
	}
	return b.put(ctx, r.key(target), value)
}

// WithdrawRepair removes a repair. Its owner does that once the rows are committed.
func (b *Board) WithdrawRepair(ctx context.Context, target string, r Repair) error {
	if err := b.put(ctx, r.key(target), nil); err != nil {
		return err
	}
	_, _, err := b.Read(ctx) // or a Glance could still show it
	return err
}

// RepairTargets returns the targets for which repairs stood at the last Read or Glance.
func (b *Board) RepairTargets() map[string]bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	targets := map[string]bool{}
	for key := range b.records.Values {
		if rest, isRepair := strings.CutPrefix(key, repairPrefix); isRepair {
			_, target, _ := strings.Cut(rest, "/")
			targets[target] = true
		}
	}
	return targets
}

// Repairs returns those that stood for a target at the last Read or Glance.
func (b *Board) Repairs(target string) ([]Repair, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	var standing []Repair
	for key, value := range b.records.Values {
		rest, isRepair := strings.CutPrefix(key, repairPrefix)
		if _, name, _ := strings.Cut(rest, "/"); !isRepair || name != target {
			continue
		}
		r, err := repairs.decode(key, value)
		if err != nil {
			return nil, err
		}
		standing = append(standing, *r)
	}
	return standing, nil
}
