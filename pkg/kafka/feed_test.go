package kafka

import (
	"math"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

// fetched makes a queue from a picture of a partition: r is a record, e an erasure, c and a the markers of a commit and an abort, and _ a hole.
func fetched(picture string) *Queue {
	q := &Queue{skipsErasures: true}
	marker := kgo.NewRecordAttrs(kgo.RecordAttrsOpts{Control: true})
	kinds := map[rune]kgo.Record{
		'r': {Value: []byte("row")},
		'e': {},
		'c': {Attrs: marker, Key: []byte{0, 0, 0, 1}},
		'a': {Attrs: marker, Key: []byte{0, 0, 0, 0}},
	}
	for offset, kind := range picture {
		if r, ok := kinds[kind]; ok {
			r.Offset = int64(offset)
			q.records = append(q.records, &r)
		}
	}
	return q
}

func TestQueueTellsCompactionFromAnAbort(t *testing.T) {
	for picture, want := range map[string][]int64{
		"rrcrc":     nil,
		"rc__arc":   nil,
		"rcecrc":    nil,
		"_rrc":      {1},
		"r_rcrc":    {2},
		"r_crrc":    {3},
		"r_cecrc":   {5},
		"r_c__arcr": {6},
	} {
		var got []int64
		q := fetched(picture)
		for r := q.Peek(math.MaxInt64); r != nil; r = q.Peek(math.MaxInt64) {
			if q.Folded() {
				got = append(got, r.Offset)
			}
			q.Take()
		}
		if !slices.Equal(got, want) {
			t.Errorf("in %s, compaction was seen before the offsets %v; want %v", picture, got, want)
		}
	}
}

func TestExtendNeverMovesTheEndBack(t *testing.T) {
	q := &Queue{End: 10, stable: 7} // a transaction was open
	if q.Extend(); q.End != 10 {
		t.Errorf("the end is %d; want 10", q.End)
	}
	q.stable = 12
	if q.Extend(); q.End != 12 {
		t.Errorf("the end is %d; want 12", q.End)
	}
}
