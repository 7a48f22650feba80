package console

import (
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/signal-spindle/spindle/internal/text"
	"github.com/signal-spindle/spindle/store"
)

// Each of the ranges divides into chartSteps steps of whole seconds.
var ranges = []string{"5m", "15m", "1h", "2h"}

const chartSteps = 60

// A chart is a row of columns. All of its measures are percentages of the plot,
// from the top left, so it fits any width without stretching its text.
type chart struct {
	Title, Figure, Caption string
	Ticks                  []tick
	Limit                  *tick
	Columns                []column
	From, Middle           string
	Empty                  bool
}

type tick struct {
	Y     share
	Label string
}

type column struct {
	X, Width share
	Bars     []bar
	Title    string
	Open     bool // its step is still under way
}

type bar struct {
	Y, Height share
	Class     string
}

// A share is a part of the plot, from 0 to 1.
type share float64

func (s share) String() string { return strconv.FormatFloat(100*float64(s), 'f', 2, 64) + "%" }

// leastBar keeps the least amount visible.
const leastBar = 0.015

func barOf(part float64, class string) bar {
	if part > 0 {
		part = max(part, leastBar)
	}
	return bar{share(1 - part), share(part), class}
}

func total(activity []store.Interval) (sum store.Rate) {
	for _, in := range activity {
		sum.Ended += in.Ended
		sum.Reclaimed += in.Reclaimed
	}
	return sum
}

func newChart(activity []store.Interval, bars func(store.Rate) []bar) chart {
	n := len(activity)
	ch := chart{From: clock(activity[0].Start), Middle: clock(activity[n/2].Start), Empty: total(activity).Ended == 0}
	for i, in := range activity {
		if in.Ended > 0 {
			ch.Columns = append(ch.Columns, column{
				X: (share(i) + 0.12) / share(n), Width: 0.76 / share(n), Bars: bars(in.Rate), Open: i == n-1,
				Title: fmt.Sprintf("%s: %s ended, %s reclaimed (%s)", dated(in.Start), number(in.Ended), number(in.Reclaimed), percent(in.Ratio())),
			})
		}
	}
	return ch
}

func throughputChart(activity []store.Interval, step time.Duration) chart {
	var peak int64
	for _, in := range activity {
		peak = max(peak, in.Ended)
	}
	top := roundUp(max(float64(peak), 10))
	ch := newChart(activity, func(r store.Rate) []bar {
		return []bar{barOf(float64(r.Ended)/top, "ended"), barOf(float64(r.Reclaimed)/top, "over")}
	})
	ch.Title, ch.Figure = "Throughput", number(total(activity).Ended)
	ch.Caption = "claims ended, in steps of " + text.Duration(step)
	ch.Ticks = []tick{{0, number(int64(top))}, {0.5, number(int64(top / 2))}, {1, "0"}}
	return ch
}

func rateChart(activity []store.Interval, step time.Duration, threshold float64) chart {
	peak := max(1.5*threshold, 0.01)
	for _, in := range activity {
		peak = max(peak, in.Ratio())
	}
	top := min(roundUp(peak), 1)
	ch := newChart(activity, func(r store.Rate) []bar {
		if r.Ratio() > threshold {
			return []bar{barOf(r.Ratio()/top, "over")}
		}
		// A rate of zero gets a mark, unlike a step in which nothing ended.
		return []bar{barOf(max(r.Ratio()/top, leastBar), "under")}
	})
	sum := total(activity)
	ch.Title, ch.Figure = "Reclaim rate", percent(sum.Ratio())
	ch.Caption = number(sum.Reclaimed) + " reclaimed, in steps of " + text.Duration(step)
	ch.Ticks = []tick{{0, percent(top)}, {0.5, percent(top / 2)}, {1, "0"}}
	ch.Limit = &tick{share(1 - threshold/top), "alert above " + percent(threshold)}
	return ch
}

// roundUp returns a round number for the top of an axis, whose half is round too.
func roundUp(v float64) float64 {
	unit := math.Pow(10, math.Floor(math.Log10(v)))
	for _, m := range []float64{1, 2, 3, 4, 6, 8} {
		if m*unit >= v {
			return m * unit
		}
	}
	return 10 * unit
}
