package status

import (
	"fmt"
	"slices"
	"time"
)

// The plot's size, in the units of the page's SVG.
const chartWidth, chartHeight = 1000, 150

// chart is the lag of the last minutes, laid out for the page.
type chart struct {
	Lines        []line
	Lags, Times  []tick
	MaxLagHeight float64
}

type line struct {
	Stage Stage
	Path  string
}

type tick struct {
	At    float64
	Label string
}

// draw leaves a hole where the lag was not known, or nobody was looking.
func draw(history []sample, now time.Time, maxLag float64) chart {
	const longestStep = 90 * time.Second
	highest := maxLag * 1.2
	for _, h := range history {
		for _, s := range h.stages {
			highest = max(highest, orZero(s.LagSeconds))
		}
	}
	top := 2.0
	for _, top = range []float64{2, 4, 10, 20, 40, 60, 120, 240, 600, 1200, 3600, 7200, 14400, 43200, 86400} {
		if top >= highest {
			break
		}
	}
	top = max(top, highest)
	span := remembered
	if age := now.Sub(history[0].at); age <= 2*time.Minute {
		span = 2 * time.Minute
	}
	x := func(at time.Time) float64 { return chartWidth * (1 - float64(now.Sub(at))/float64(span)) }
	y := func(lag float64) float64 { return chartHeight * (1 - lag/top) }

	c := chart{MaxLagHeight: y(maxLag)}
	for _, lag := range []float64{0, top / 2, top} {
		c.Lags = append(c.Lags, tick{y(lag), duration(lag)})
	}
	for ago := span; ago > 0; ago -= span / 4 {
		c.Times = append(c.Times, tick{x(now.Add(-ago)), duration(ago.Seconds()) + " ago"})
	}
	c.Times = append(c.Times, tick{chartWidth, "now"})

	// A later stage has at least the lag of an earlier one, so its line goes beneath, and wider.
	for _, stage := range []Stage{consumerStage, enricherStage, producerStage} {
		var path []byte
		var last time.Time
		for _, h := range history {
			i := slices.IndexFunc(h.stages, func(s Step) bool { return s.Stage == stage && s.LagSeconds != nil })
			if i < 0 {
				last = time.Time{}
				continue
			}
			point := fmt.Sprintf("%.1f %.1f", x(h.at), y(*h.stages[i].LagSeconds))
			if h.at.Sub(last) > longestStep {
				path = append(path, "M"+point...)
			}
			path, last = append(path, "L"+point...), h.at
		}
		if path != nil {
			c.Lines = append(c.Lines, line{stage, string(path)})
		}
	}
	return c
}
