package console

import (
	"context"
	"math"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/signal-spindle/spindle/store"
)

func TestACacheSharesReadingsButNotAcrossADrop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var loads atomic.Int64
		c := cache[int64]{load: func(ctx context.Context) (int64, error) {
			n := loads.Add(1)
			time.Sleep(time.Second)
			return n, ctx.Err()
		}}
		expect := func(ctx context.Context, want int64) {
			got, err := c.get(ctx)
			assert.NoError(t, err)
			assert.Equal(t, want, got)
		}
		var readers sync.WaitGroup
		leaving, leave := context.WithCancel(t.Context())
		readers.Go(func() { expect(leaving, 1) })
		synctest.Wait()
		leave()
		expect(t.Context(), 1)
		expect(t.Context(), 1)

		time.Sleep(cacheFor)
		readers.Go(func() { expect(t.Context(), 2) })
		synctest.Wait()
		c.drop()
		readers.Wait()
		expect(t.Context(), 3)
	})
}

func TestTheRateIsDrawnAgainstTheThreshold(t *testing.T) {
	ch := rateChart([]store.Interval{
		{Rate: store.Rate{Ended: 20, Reclaimed: 1}}, {}, {Rate: store.Rate{Ended: 10, Reclaimed: 2}},
	}, time.Minute, 0.05)
	require.Equal(t, "20%", ch.Ticks[0].Label)
	require.Equal(t, "75.00%", ch.Limit.Y.String())
	require.Len(t, ch.Columns, 2)
	require.Equal(t, []bar{{ch.Limit.Y, 0.25, "under"}}, ch.Columns[0].Bars)
	require.Equal(t, []bar{{0, 1, "over"}}, ch.Columns[1].Bars)

	ch = rateChart([]store.Interval{{}}, time.Minute, math.SmallestNonzeroFloat64)
	require.Equal(t, &tick{1, "alert above 0%"}, ch.Limit)
}
