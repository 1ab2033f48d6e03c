package engine

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"treeline/enricher/port"
	"treeline/pkg/avro"
	"treeline/pkg/config"
	"treeline/pkg/event"
)

// format is the version of the store's layout, which is also the changelog's.
// Format 3 lacks only deferred changes, former nodes and lookups, and opens as it is. Any other is rebuilt from the inputs.
const format = 4

// The first byte of a key says what it holds. (x) is x after its length.
const (
	planSpace     = 'P' // the plan
	progressSpace = 'S' // the Progress
	rowSpace      = 'r' // key: a row
	indexSpace    = 'i' // (home) key: where a row is filed
	nodeSpace     = 'n' // node: a namespace or a via row
	childSpace    = 'c' // (parent) node
	pathSpace     = 'p' // node: its path as of the last cut
	passSpace     = 'h' // node: its last two moves
	pointerSpace  = 'x' // (pointer) key: a row that has the pointer
	linkSpace     = 'l' // slot, link's key: a link
	memberSpace   = 'm' // slot (parent) link's key: the link's value
	arraysSpace   = 'a' // key: a row's arrays
	formerSpace   = 'f' // (node) commit: what the node was before that commit of this round
	deferredSpace = 'd' // number: a change that waits for a later mark
	waiterSpace   = 'w' // key: the number of a row's last deferred change
	jobSpace      = 'j' // round, kind (item) cursor: work to do
)

// present is the value of a key that needs none. An empty value could be taken for a tombstone.
var present = []byte{1}

// key joins a space and parts. All but the last part come after their lengths.
func key(space byte, parts ...[]byte) []byte { return appendKey(make([]byte, 0, 64), space, parts...) }

func appendKey(dst []byte, space byte, parts ...[]byte) []byte {
	dst = append(dst, space)
	for i, part := range parts {
		if i < len(parts)-1 {
			dst = avro.AppendBytes(dst, part)
		} else {
			dst = append(dst, part...)
		}
	}
	return dst
}

func (e *Engine) appendOrdered(dst, recordKey []byte) []byte {
	return port.AppendOrdered(dst, recordKey, e.Inputs[0].Partitions)
}

// appendRecordKey is the inverse of appendOrdered.
func appendRecordKey(dst, ordered []byte) []byte {
	recordKey := ordered[2:]
	dst = append(dst, recordKey...)
	slices.Reverse(dst[len(dst)-len(recordKey):])
	return dst
}

// after returns the first key beyond all that have the prefix.
func after(prefix []byte) []byte {
	end := slices.Clone(prefix)
	for end[len(end)-1] == 0xff { // a space's own byte ends this
		end = end[:len(end)-1]
	}
	end[len(end)-1]++
	return end
}

// stamp starts the value of every row, node and link. Sweeps go by it.
type stamp struct {
	partition int32
	version   event.Version
}

func (s stamp) append(dst []byte) []byte {
	return avro.AppendLong(avro.AppendLong(dst, int64(s.partition)), int64(s.version))
}

func readStamp(r *avro.Reader) stamp { return stamp{int32(r.Long()), event.Version(r.Long())} }

// Progress is the part of the state that changes with every commit.
type Progress struct {
	// Counter gives all of the view's versions. A counter for each row would fall back after a delete.
	Counter event.Version `json:"Counter"`
	port.Reading
	// Round counts cuts. All moves of the rounds before Moved are done.
	Round int64 `json:"Round"`
	Moved int64 `json:"Moved"`
	// Convoy counts the convoys that have arrived. The one on its way has moved the rows before Next.
	Convoy int64  `json:"Convoy"`
	Next   []byte `json:"Next"`
	// Settling says that the round's cut is reached, at source version Cut, and is being applied.
	Settling bool           `json:"Settling"`
	Cut      event.Sequence `json:"Cut"`
	// Deferred counts the changes that were ever deferred, and Released those of them that have been applied.
	Deferred int64 `json:"Deferred"`
	Released int64 `json:"Released"`
	// Undated says that the round has changed the tree at no known commit, as a load does.
	Undated bool `json:"Undated"`
}

// Open continues from the state in the store. If that does not fit the setup, it starts a new one.
func Open(setup Setup, store port.Store, out port.Output) (*Engine, error) {
	e := &Engine{Setup: setup, store: store, out: out, homes: map[string]*home{}}
	for i, table := range setup.Config.Inputs(setup.View) {
		for partition := range setup.Inputs[i].Partitions {
			e.inputs = append(e.inputs, input{table, partition, slices.Contains(setup.Config.Context(setup.View), table)})
		}
	}
	e.seen = make([]event.Time, len(e.inputs))
	if stored := store.Get(key(planSpace)); stored != nil {
		if err := json.Unmarshal(stored, &e.plan); err != nil {
			return nil, fmt.Errorf("read the view's stored plan: %w", err)
		}
		if err := json.Unmarshal(store.Get(key(progressSpace)), &e.Progress); err != nil {
			return nil, fmt.Errorf("read the view's stored progress: %w", err)
		}
	}
	hierarchy := *setup.Config.Hierarchy
	hierarchy.Views = []config.View{setup.View}
	definition := e.marshal(definition{format, hierarchy, setup.Inputs, setup.Output})
	e.plan.Definition = strings.Replace(e.plan.Definition, `{"Format":3,`, `{"Format":4,`, 1)
	if e.plan.Definition != string(definition) || e.plan.Request < setup.Request {
		e.plan = plan{Definition: string(definition), Request: setup.Request, Schemas: map[string]*event.Schema{}}
		maps.Copy(e.plan.Schemas, setup.Schemas)
		e.rebuild()
	}
	e.bind()
	e.reshaped, e.relinked, e.Moving = e.hasJobs(nodeJob), e.hasJobs(arraysJob), e.hasMoves()
	return e, e.err
}

// definition is what a state is valid for. It is stored as JSON and compared as text, so the JSON names stay as they are.
type definition struct {
	Format    int              `json:"Format"`
	Hierarchy config.Hierarchy `json:"Hierarchy"`
	Inputs    []port.Topic     `json:"Inputs"`
	Output    port.Topic       `json:"Output"`
}

// rebuild drops all but the plan, and goes back to the start of the inputs.
func (e *Engine) rebuild() {
	e.store.Clear()
	e.Progress = Progress{Counter: max(e.Progress.Counter, event.Version(e.Now), event.Version(e.Request)), Reading: port.NewReading(len(e.inputs))}
	e.plan.Bodies, e.plan.Output, e.Rebuilt = nil, nil, true
}

// Save writes the progress. Call it before each commit.
func (e *Engine) Save() error {
	e.store.Set(key(progressSpace), e.marshal(e.Progress))
	return e.err
}

func (e *Engine) marshal(v any) []byte {
	text, err := json.Marshal(v)
	if err != nil {
		e.fail(err)
	}
	return text
}
