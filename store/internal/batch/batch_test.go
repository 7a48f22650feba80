package batch_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/signal-spindle/spindle/store/internal/batch"
)

// A recorder doubles each item, and takes a while over each batch.
type recorder struct {
	takes   time.Duration
	mu      sync.Mutex
	batches [][]int
}

func (r *recorder) run(items []int) (doubled []int) {
	r.mu.Lock()
	r.batches = append(r.batches, items)
	r.mu.Unlock()
	time.Sleep(r.takes)
	for _, item := range items {
		doubled = append(doubled, 2*item)
	}
	return doubled
}

// send makes a call for each item, one after another, and does not wait for results.
func send(t *testing.T, g *batch.Group[int, int], items ...int) (wait func()) {
	var calls sync.WaitGroup
	for _, item := range items {
		calls.Go(func() {
			out, err := g.Do(t.Context(), item)
			assert.NoError(t, err)
			assert.Equal(t, 2*item, out)
		})
		synctest.Wait()
	}
	return calls.Wait
}

func TestALoneCallGoesAtOnceAndLaterOnesTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, began := &recorder{takes: time.Millisecond}, time.Now()
		send(t, &batch.Group[int, int]{Run: batch.AtOnce(r.run), Size: 3, Parallel: 1}, 1, 2, 3, 4, 5, 6)()
		assert.Equal(t, [][]int{{1}, {2, 3, 4}, {5, 6}}, r.batches)
		assert.Equal(t, 3*time.Millisecond, time.Since(began))
	})
}

func TestBatchesRunInParallel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := &recorder{takes: time.Millisecond}
		send(t, &batch.Group[int, int]{Run: batch.AtOnce(r.run), Size: 9, Parallel: 2}, 1, 2, 3, 4)()
		assert.Equal(t, [][]int{{1}, {2}, {3, 4}}, r.batches)
	})
}

func TestAStuckBatchDoesNotHoldUpTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, began := &recorder{takes: time.Hour}, time.Now()
		send(t, &batch.Group[int, int]{Run: batch.AtOnce(r.run), Size: 9, Parallel: 1}, 1, 2)()
		assert.Less(t, time.Since(began), time.Hour+time.Second)
	})
}

func TestACallThatGivesUpInLineIsNotRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := &recorder{takes: 2 * time.Millisecond}
		g := &batch.Group[int, int]{Run: batch.AtOnce(r.run), Size: 9, Parallel: 1}
		defer send(t, g, 1)()
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		_, err := g.Do(ctx, 2)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		send(t, g, 3)()
		assert.Equal(t, [][]int{{1}, {3}}, r.batches)
	})
}

func TestABatchWaitsAMomentForWhatItExpects(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := new(recorder)
		g := &batch.Group[int, int]{Run: batch.AtOnce(r.run), Size: 10, Parallel: 2, Expect: func(int) int { return 3 }}
		began := time.Now()
		send(t, g, 1, 2, 3)()
		assert.Zero(t, time.Since(began), "all had come")
		send(t, g, 4, 5)()
		assert.Equal(t, 2*time.Millisecond, time.Since(began), "one never came")
		assert.Equal(t, [][]int{{1, 2, 3}, {4, 5}}, r.batches)
	})
}

func TestABatchIsBoundedInBytes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := &recorder{takes: time.Millisecond}
		g := &batch.Group[int, int]{Run: batch.AtOnce(r.run), Size: 9, Parallel: 1, Bytes: func(item int) int { return item }, MaxBytes: 10}
		send(t, g, 1, 4, 6, 2, 30, 3)()
		assert.Equal(t, [][]int{{1}, {4, 6}, {2}, {30}, {3}}, r.batches)
	})
}
