package worker

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/signal-spindle/spindle/store"
)

func TestAJobGivesUpAHeartbeatBeforeItsWindowEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		timing := store.Timing{}.WithDefaults()
		liveFor := func(a *activeClaim, d time.Duration) {
			time.Sleep(d - time.Nanosecond)
			synctest.Wait()
			require.NoError(t, a.ctx.Err())
			time.Sleep(time.Nanosecond)
			synctest.Wait()
			require.ErrorIs(t, context.Cause(a.ctx), ErrClaimLost)
		}

		// The claim's reply took 10 s, which count against it.
		liveFor(newActiveClaim(t.Context(), nil, &store.Claim{SentAt: time.Now().Add(-10 * time.Second)}, timing), 140*time.Second)

		a := newActiveClaim(t.Context(), nil, &store.Claim{SentAt: time.Now()}, timing)
		a.safeUntil(time.Now().Add(time.Hour))
		a.safeUntil(time.Now().Add(timing.ReclaimAfter)) // a later heartbeat does not shorten it
		liveFor(a, time.Hour-timing.Heartbeat)
	})
}

func TestNoHandlerStartsPastTheDeadline(t *testing.T) {
	timing := store.Timing{}.WithDefaults()
	claim := &store.Claim{Signal: store.Signal{Acknowledged: true}, SentAt: time.Now().Add(-timing.GiveUpAfter())}
	assert.ErrorIs(t, new(Pool).begin(newActiveClaim(t.Context(), nil, claim, timing)), ErrClaimLost)
}

func TestASurvivorMakesItsSlotStuckAndKeepsItsClaim(t *testing.T) {
	m, err := newCollectors(nil, nil)
	require.NoError(t, err)
	a := newActiveClaim(t.Context(), &Pool{metrics: m}, &store.Claim{SentAt: time.Now()}, store.Timing{}.WithDefaults())
	defer a.close()
	a.noteSurvivors([]string{"mount (7)"})
	renew, _ := a.inspect()
	assert.True(t, renew)
	assert.True(t, a.returned(), "it was stuck")
}

func TestThePoolsOwnWaitsDoNotMakeAHandlerStuck(t *testing.T) {
	m, err := newCollectors(nil, nil)
	require.NoError(t, err)
	synctest.Test(t, func(t *testing.T) {
		timing := store.Timing{}.WithDefaults()
		claim := func() *activeClaim {
			a := newActiveClaim(t.Context(), &Pool{metrics: m}, &store.Claim{SentAt: time.Now()}, timing)
			t.Cleanup(a.close)
			return a
		}
		stuckOnceCancelled := func(a *activeClaim) (stuck bool) {
			a.cancel(ErrCancelRequested)
			a.inspect()
			time.Sleep(timing.Heartbeat)
			_, stuck = a.inspect()
			return stuck
		}
		stuckInAWrite := func(a *activeClaim) (stuck bool) {
			a.called.Store(true)
			require.NoError(t, a.try(t.Context(), func(context.Context) error {
				stuck = stuckOnceCancelled(a)
				return nil
			}))
			return stuck
		}
		assert.False(t, stuckOnceCancelled(claim()), "before the handler is called")

		a := claim()
		assert.False(t, stuckInAWrite(a), "in a write that began before the cancellation")
		assert.True(t, stuckOnceCancelled(a), "after that write")

		a = claim()
		a.cancel(ErrCancelRequested)
		assert.True(t, stuckInAWrite(a), "in one that began after it")
	})
}

func TestAWaitBehindAnotherWriteDoesNotMakeAHandlerStuck(t *testing.T) {
	m, err := newCollectors(nil, nil)
	require.NoError(t, err)
	for name, c := range map[string]struct {
		line  func(*activeClaim) *sync.Mutex
		write func(*activeClaim) error
	}{
		"step":       {func(a *activeClaim) *sync.Mutex { return &a.writing }, func(a *activeClaim) error { return a.persist(t.Context(), nil) }},
		"checkpoint": {func(a *activeClaim) *sync.Mutex { return &a.saving }, func(a *activeClaim) error { return (&Spin{active: a}).SaveCheckpoint(t.Context(), 1) }},
	} {
		t.Run(name, func(t *testing.T) {
			a := newActiveClaim(t.Context(), &Pool{metrics: m}, &store.Claim{SentAt: time.Now()}, store.Timing{}.WithDefaults())
			a.called.Store(true)
			c.line(a).Lock()
			written := make(chan error, 1)
			go func() { written <- c.write(a) }()
			require.Eventually(t, func() bool { return a.excused.Load() > 0 }, time.Minute, time.Millisecond)

			a.cancel(ErrCancelRequested)
			a.inspect()
			assert.Zero(t, a.cancelledAt, "its time to stop runs as it waits")

			a.close()
			c.line(a).Unlock()
			require.ErrorIs(t, <-written, ErrClaimLost)
			a.inspect()
			assert.NotZero(t, a.cancelledAt)
		})
	}
}
