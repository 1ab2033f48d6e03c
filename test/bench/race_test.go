package bench

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// contender is one way to get an answer.
type contender struct {
	name string
	run  func() error
}

// race times the contenders in turn, round after round, so that all meet the same load. It logs the medians and their ratios to the first.
func (r *rig) race(title string, rounds int, contenders ...contender) {
	times := make([][]float64, len(contenders))
	for range rounds + 1 {
		for i, c := range contenders {
			start := time.Now()
			r.must(c.run())
			times[i] = append(times[i], time.Since(start).Seconds()*1000)
		}
	}
	fmt.Println(title)
	for i, c := range contenders {
		times[i] = slices.Sorted(slices.Values(times[i][1:])) // the first round warms the caches
		fmt.Printf("  %-48s %7.1f ms (%.0f to %.0f)  %5.2f\n", c.name, times[i][rounds/2], times[i][0], times[i][rounds-1], times[i][rounds/2]/times[0][rounds/2])
	}
}

// crowd has each client go round its contenders for a while, and returns the answers per second. Each starts at another one, and ends with a whole round.
func (r *rig) crowd(clients [][]contender, lasting time.Duration) float64 {
	ctx, cancel := context.WithTimeout(r.b.Context(), lasting)
	defer cancel()
	var all errgroup.Group
	var answers atomic.Int64
	start := time.Now()
	for first, round := range clients {
		all.Go(func() error {
			for i := 0; ctx.Err() == nil || i%len(round) != 0; i++ {
				if err := round[(first+i)%len(round)].run(); err != nil {
					return err
				}
				answers.Add(1)
			}
			return nil
		})
	}
	r.must(all.Wait())
	return float64(answers.Load()) / time.Since(start).Seconds()
}
