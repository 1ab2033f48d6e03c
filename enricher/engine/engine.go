// Package engine is the enricher's logic for one view. It does no I/O of its own:
// it takes records from queues, keeps its state in a Store, and hands records to an Output.
//
// The view's context is what gives its rows their paths, arrays and lookups: namespaces, via rows and links. The context is
// read first, up to a mark: the front. Then the rows' changes before the front are published, each under the path that it had
// at its commit, and with its arrays and lookups as of the front. When they have reached the same mark there is a cut: the state is one
// that the source really had, and the rows that the context has changed are published.
// Whatever the order in which the queues were filled, a row moves only between places where it truly was.
package engine

import (
	"treeline/enricher/port"
	"treeline/pkg/config"
	"treeline/pkg/event"
	"treeline/pkg/view"
)

// Setup is what an Engine is opened with.
type Setup struct {
	Config *config.Config
	View   config.View
	// Inputs follows Config.Inputs. Queues are numbered by input, then by partition.
	Inputs []port.Topic
	Output port.Topic
	// Request is the last request to rebuild the view.
	Request event.RequestID
	// Schemas holds the producer's present schemas by table, as far as they are known. A new state
	// starts from them, so that the topics' history cannot bring back a column that has been excluded since.
	Schemas map[string]*event.Schema
	// Now puts a rebuilt view's versions above the last one's, also when the state was lost.
	Now event.Time
}

// Engine is not safe for concurrent use.
type Engine struct {
	Setup
	port.Status
	// Progress is saved by Save.
	Progress Progress

	store  port.Store
	out    port.Output
	inputs []input
	plan   plan

	binding  *view.Binding // nil while the inputs lack a column that the view needs
	unbound  error
	schemaID event.SchemaID
	mapping

	homes   map[string]*home // a cache
	matches matches
	agenda
	// front is the last mark at which the context was whole.
	front event.Event
	// relinked says that the round has changed a link.
	relinked bool
	history
	// seen is the last source time that each queue has promised.
	seen []event.Time
	// spent measures the work of this Step, in bytes.
	spent int
	err   error
	scratch
}

// input says what a queue is.
type input struct {
	table     config.TableName
	partition int32
	// context says that the table is part of the view's context. It may have the view's rows too.
	context bool
}

// stepBudget bounds each part of a Step, so that a large move shares the time with live changes.
var stepBudget = 1 << 20

func (e *Engine) spend(bytes int) { e.spent += bytes + 200 }
func (e *Engine) exhausted() bool { return e.spent >= stepBudget || e.err != nil || e.Rebuilt }

func (e *Engine) fail(err error) {
	if e.err == nil {
		e.err = err
	}
}

// Step does a bounded amount of work, and reports whether more can be done without new records.
func (e *Engine) Step(queues []port.Queue) (more bool, err error) {
	for e.spent = 0; !e.exhausted(); {
		if e.Progress.Settling {
			e.settle()
		} else if !e.read(queues) {
			break
		}
	}
	e.Sated = e.exhausted()
	if e.spent = 0; !e.Held && !e.Progress.Settling && e.binding != nil && !e.Rebuilt {
		e.move()
	}
	e.Moving = e.hasMoves()
	return e.Sated || e.exhausted(), e.err
}

// frontSequence is the front's place in the producer's order.
func (e *Engine) frontSequence() event.Sequence { return event.Sequence(e.front.Version) }

func (e *Engine) hasMoves() bool { return e.Progress.Moved < e.Progress.Round }

func (e *Engine) next(cause event.Version) event.Version {
	e.Progress.Counter = e.Progress.Counter.Next(cause)
	return e.Progress.Counter
}

func (e *Engine) mark(version event.Version, p promise) {
	m := event.Event{Schema: e.schemaID, Op: event.Mark, Version: version, AsOf: p.asOf, Passed: p.passed}
	for partition := range e.Output.Partitions {
		e.out.Emit(partition, event.ControlKey(event.Mark), m.Append(nil))
	}
}
