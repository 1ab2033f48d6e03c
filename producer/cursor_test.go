package producer

import (
	"errors"
	"slices"
	"testing"

	"github.com/jackc/pglogrepl"

	"treeline/pkg/control"
	"treeline/pkg/event"
)

// play streams three transactions of three changes each, up to a number of admitted changes, and returns those.
func play(t *testing.T, c *cursor, limit int) (admitted []int) {
	for n := range 3 {
		m := &message{commit: pglogrepl.LSN(100 * (n + 1)), end: pglogrepl.LSN(100*(n+1) + 1), time: event.Time(n + 1)}
		if err := c.begin(m); err != nil {
			t.Fatal(err)
		}
		for change := range 3 {
			if len(admitted) == limit {
				return admitted
			}
			if c.admit() {
				admitted = append(admitted, 3*n+change)
			}
		}
		c.end(m)
	}
	return admitted
}

func TestCursorAdmitsEachChangeOnce(t *testing.T) {
	for first := range 10 {
		for second := range 10 {
			c := &cursor{}
			var got []int
			for _, limit := range []int{first, second, 10} {
				c = &cursor{position: c.position, meeting: c.position.Commit != 0}
				got = append(got, play(t, c, limit)...)
			}
			if !slices.Equal(got, []int{0, 1, 2, 3, 4, 5, 6, 7, 8}) || c.position.End != 301 || !c.between() {
				t.Errorf("with restarts after %d and %d more changes: admitted %v, and ended at %+v", first, second, got, c)
			}
		}
	}
}

func TestCursorRefusesAnotherHistory(t *testing.T) {
	for _, m := range []message{{commit: 200, time: 6}, {commit: 201, time: 5}} {
		c := &cursor{position: control.Position{Commit: 200, CommitTime: 5}, meeting: true}
		if _, isGap := errors.AsType[gapError](c.begin(&m)); !isGap {
			t.Errorf("the commit at %d and %d was taken for the checkpoint's", m.commit, m.time)
		}
	}
}
