package forget

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"treeline/pkg/control"
	"treeline/pkg/kafka"
	"treeline/pkg/service"
	"treeline/pkg/stage"
)

// Brake pauses the compaction of a service's topics while one of their copies is out of sync.
//
// Each broker compacts its own copy, and drops a record without a value, or a transaction's marker, ErasureLife after it has first
// compacted it. A broker that is away for longer never gets those. Once it leads, it serves deleted keys, or gives
// a transaction the fate of a later one. No broker compacts what one that is in sync lacks, so ErasureLife is the time to notice.
type Brake struct {
	env     stage.Env
	subject control.Subject
	layouts atomic.Pointer[map[string]kafka.Layout]
	// reported is the text that the board last got.
	reported string

	cancel  context.CancelFunc
	running sync.WaitGroup
}

// lookPatience is how long a broker that hangs may hold up the next look.
const lookPatience = 2 * time.Second

// StartBrake takes the name of the service, and the topics that it writes. It returns after the first look, which has to come
// before the service writes: a record can close a segment, and so set compaction off.
func StartBrake(ctx context.Context, env stage.Env, owner string, layouts map[string]kafka.Layout) (*Brake, error) {
	b := &Brake{env: env, subject: control.Subject{Stage: control.Forget, Target: "the topics of " + owner}}
	b.SetTopics(layouts)
	if err := b.look(ctx); err != nil {
		return nil, err
	}
	ctx, b.cancel = context.WithCancel(ctx)
	b.running.Go(func() { b.run(ctx) })
	return b, nil
}

// SetTopics takes effect at the next look.
func (b *Brake) SetTopics(layouts map[string]kafka.Layout) { b.layouts.Store(&layouts) }

// Stop leaves paused what is paused.
func (b *Brake) Stop() {
	b.cancel()
	b.running.Wait()
}

func (b *Brake) run(ctx context.Context) {
	every := b.env.Config.Forgetting().Look
	for service.Sleep(ctx, every) == nil {
		limited, cancel := context.WithTimeout(ctx, every+lookPatience)
		if err := b.look(limited); err != nil && ctx.Err() == nil {
			b.env.Log.Warn("could not check whether compaction has to wait for a broker; trying again", "error", err)
		}
		cancel()
	}
}

// look pauses or resumes each topic. If Kafka does not allow that, it is reported, and is no error.
func (b *Brake) look(ctx context.Context) error {
	met, err := b.env.Kafka.Compaction().Steer(ctx, *b.layouts.Load())
	if err != nil {
		return err
	}
	text := b.describe(met)
	if text != "" {
		if text == b.reported {
			return nil
		}
		b.env.Log.Warn(text)
	}
	if b.env.Board.Report(ctx, b.subject, control.Report{Text: text}) == nil { // or else the next look tries again
		b.reported = text
	}
	return nil
}

func (b *Brake) describe(met kafka.Steering) string {
	if len(met.Stragglers) == 0 {
		if met.Refusal == nil {
			return ""
		}
		return fmt.Sprintf("compaction of %s stays paused, so they grow and keep deleted values: %v", b.subject.Target, met.Refusal)
	}
	first := slices.Min(slices.Collect(maps.Keys(met.Stragglers)))
	cause := fmt.Sprintf("broker %d's copy of %s is out of sync", met.Stragglers[first], first)
	if met.Refusal != nil {
		return fmt.Sprintf("%s, and can miss deletes since compaction cannot be paused: %v; if the broker is away for %s, empty its data before it rejoins",
			cause, met.Refusal, b.env.Config.Forgetting().ErasureLife)
	}
	return fmt.Sprintf("%s, so compaction is paused for %d of %s, which grow and keep deleted values meanwhile; bring the broker back, or reassign its partitions",
		cause, len(met.Stragglers), b.subject.Target)
}
