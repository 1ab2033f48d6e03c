package verify

import (
	"strings"
	"testing"

	"treeline/pkg/column"
	"treeline/pkg/event"
)

func TestRequestsAreBounded(t *testing.T) {
	for _, width := range []int{1, 2000} {
		r := result{key: []column.Column{{Type: column.Type{Kind: column.Text}}}}
		r.note(difference{kind: setAside})
		for range maxDifferences {
			r.note(difference{kind: missing, key: key(column.AppendBinaryString(nil, strings.Repeat("k", width)))})
		}
		rows, times := 0, map[event.Time]bool{}
		for _, request := range r.requests(1) {
			if n := len(request.Rows); n > requestRows || (n-1)*width > requestBytes || times[request.At] {
				t.Fatalf("the request at %d has %d keys of %d bytes", request.At, n, width)
			}
			rows, times[request.At] = rows+len(request.Rows), true
		}
		if rows != maxDifferences-1 || r.unchecked != 1 {
			t.Fatalf("%d rows are asked for, and %d only counted", rows, r.unchecked)
		}
	}
}
