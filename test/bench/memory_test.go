package bench

import (
	"testing"

	"treeline/test/gitlab"
	"treeline/test/stack"
)

// peaks are peak resident memory in MiB.
type peaks struct{ producer, consumer float64 }

// BenchmarkMemory sends one transaction through the pipeline, and then one ten
// times as large. If memory is bounded, the ratio of the peaks is near 1.
func BenchmarkMemory(b *testing.B) {
	r := newRig(b, gitlab.TablesConfig)
	smallRows, largeRows := r.rows/2, r.rows*5
	small := r.carryTransaction(smallRows)
	large := r.carryTransaction(largeRows)
	r.checkIssues("siphon_issues", smallRows+largeRows, description)

	b.Logf("small is one transaction of %d issues, large one of %d", smallRows, largeRows)
	report := func(service string, small, large float64) {
		b.ReportMetric(small, service+"-small-MiB")
		b.ReportMetric(large, service+"-large-MiB")
		b.ReportMetric(large/small, service+"-large/small")
	}
	report("producer", small.producer, large.producer)
	report("consumer", small.consumer, large.consumer)
}

// carryTransaction uses fresh processes, because a peak never falls.
func (r *rig) carryTransaction(rows int) peaks {
	producer, consumer := r.launch("producer"), r.launch("consumer")
	// With the first load over, the rows can arrive only through the stream.
	r.wait(producer, consumer)
	r.must(gitlab.AddIssues(r.b.Context(), r.postgres, rows))
	r.wait(producer, consumer)
	return peaks{producer: r.stopAndWeigh(producer), consumer: r.stopAndWeigh(consumer)}
}

func (r *rig) stopAndWeigh(p *stack.Process) (mib float64) {
	r.must(p.Stop())
	peak, err := p.PeakRSS()
	r.must(err)
	return float64(peak) / (1 << 20)
}
