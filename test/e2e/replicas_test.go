package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	pb "treeline/schemas/treeline/v1"
)

// twoOfEach starts with the end of the pipeline.
const twoOfEach = "consumer1 enricher1 consumer2 producer1 enricher2 producer2"

func freeze(names ...string) step {
	return func(p *pipeline) {
		for _, name := range names {
			p.must(p.services[name].Freeze())
		}
	}
}

func thaw(names ...string) step {
	return func(p *pipeline) {
		for _, name := range names {
			p.must(p.services[name].Thaw())
		}
	}
}

// onEmptyDisk starts an enricher that has lost its state.
func onEmptyDisk(name string) step {
	return func(p *pipeline) {
		text, err := os.ReadFile(p.config)
		p.must(err)
		disk := p.TempDir()
		config := filepath.Join(disk, "treeline.yml")
		p.must(os.WriteFile(config, []byte(strings.Replace(string(text), filepath.Join(p.dir, "state"), disk, 1)), 0o600))
		p.launch(name, config, nil)
	}
}

const streaming, standingBy = "msg=streaming", "standing by"

// producers returns the one of producer1 and producer2 that works, once the other stands by.
func (p *pipeline) producers() (working, waiting string) {
	waits := func(name string) bool {
		log := p.logOf(name)
		return strings.LastIndex(log, standingBy) > strings.LastIndex(log, streaming)
	}
	working, waiting = "producer1", "producer2"
	p.until("one producer stands by", func() bool {
		working, waiting = waiting, working
		return waits(waiting) && !waits(working)
	})
	return working, waiting
}

// thawsQuietly expects a producer that has been replaced to stand by, and the other never to notice.
func thawsQuietly(frozen, successor string) step {
	return func(p *pipeline) {
		before := len(p.logOf(frozen))
		thaw(frozen)(p)
		p.until(frozen+" stands by", func() bool { return strings.Contains(p.logOf(frozen)[before:], standingBy) })
		p.wait()
		if starts := strings.Count(p.logOf(successor), streaming); starts != 1 {
			p.Fatalf("%s started to stream %d times", successor, starts)
		}
		p.until("the error that "+frozen+" woke to is withdrawn", func() bool {
			records := slices.DeleteFunc(p.records(p.name+"._control"), func(r *kgo.Record) bool { return string(r.Key) != "report/producer/" })
			return records[len(records)-1].Value == nil
		})
	}
}

// disturbReplicas takes the services of twoOfEach and the tree's views. It freezes, kills, adds and wipes them, each time during a move.
func disturbReplicas(p *pipeline) {
	parents := []string{"10", "20"}
	moving := func(p *pipeline) { slices.Reverse(parents); move("1", parents[0])(p) }
	first, second := p.producers()
	all(
		// wait returns only when the others have taken over, which is after every timeout.
		moving, freeze(first, "enricher1", "consumer1"), moving, wait,
		moving, thaw("enricher1", "consumer1"), thawsQuietly(first, second),
		moving, kill(second), kill("enricher2"), kill("consumer2"), moving, wait,
		moving, start("consumer2", "consumer3", second), onEmptyDisk("enricher2"), wait,
		moving, stop("enricher1"), stop("consumer1"), moving, wait, // the views now come from the changelog alone
	)(p)
}

func TestReplicas(t *testing.T) {
	grow := func(topics ...string) step {
		return func(p *pipeline) {
			for _, topic := range topics {
				p.addPartitions("{name}."+topic, 2)
			}
		}
	}
	runScenarios(t, []scenario{
		exactlyOnce("frozen, killed, added and wiped", twoOfEach, withoutReload(disturbReplicas)),
		treeScenario("partitions added to a view's topics",
			watching(underRoot, "2500", polling(&pb.CountRequest{View: "items", Path: "7/1/"}, 2500, grow("items"), move("1", "20"))), sameViews,
			watching(underRoot, "2500", grow("public.t", "public.namespaces", "by_project"), move("1", "10")), sameViews,
			sql("DELETE FROM t WHERE id < 100"), move("2", "2"),
		),
	})
}

// A producer that hangs before it streams is out of the reach of wal_sender_timeout.
func TestProducerHangsWhileStarting(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, "")
	p.in(application, tableT)
	p.configure(justT)
	all(
		in("a", "BEGIN; INSERT INTO t VALUES (3, 'keeps the slot from being created')"), start("consumer", "producer1"),
		untilPG("SELECT count(*) = 1"+slotOf), freeze("producer1"), in("a", "COMMIT"), start("producer2"), wait,
		thawsQuietly("producer1", "producer2"), sql("UPDATE t SET v = 'after'"), wait, tables("t"),
	)(p)
}

func TestCheckOnShards(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, "")
	sharded(p)
	p.in(application, tableT)
	p.configure(justT)
	all(
		succeeds("check"), edit("kafka: {", "kafka: {partitions: 1, "),
		onShard(1, ch("CREATE DATABASE {name}_local"), ch("CREATE TABLE {name}_local.siphon_t (n Int8) ENGINE = Memory")),
		fails("check", "has 2 shards, but kafka.partitions is 1", "shard 2/2: ", "faults found: 2"),
	)(p)
}
