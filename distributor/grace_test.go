package distributor

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

const round = 5 * time.Second

func TestWorkersGetAHeartbeatToReport(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGrace(Config{}.withDefaults())
		heldBack := func() time.Duration {
			began := time.Now()
			for g.answered(time.Now()).IsZero() {
				time.Sleep(round)
			}
			return time.Since(began)
		}
		assert.Equal(t, 30*time.Second, heldBack(), "after starting")

		time.Sleep(round)
		assert.Zero(t, heldBack(), "in an ordinary round")

		g.outage()
		assert.Equal(t, 30*time.Second, heldBack(), "after an error")

		time.Sleep(time.Minute)
		assert.Equal(t, 30*time.Second, heldBack(), "after a silence")

		g.clockStep()
		assert.Equal(t, 30*time.Second, heldBack(), "after a step of the clock")
	})
}

func TestAWholeWindowInPiecesIsAChanceToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, began := newGrace(Config{}.withDefaults()), time.Now()
		// piece is 20 s of answers, and then an outage that must not count.
		piece := func() (asOf time.Time) {
			for range 5 {
				asOf = g.answered(time.Now())
				time.Sleep(round)
			}
			g.outage()
			return asOf
		}
		for range 8 {
			assert.Zero(t, piece())
		}
		assert.Equal(t, began, piece(), "after 3 minutes of answers")
		assert.Equal(t, began, piece())

		g.clockStep()
		assert.Zero(t, piece())
	})
}

func TestAStallAddsUpOverTermsButEachTermGetsItsChance(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStall(Config{}.withDefaults())
		term := func() (lasted time.Duration) {
			for s.elected(); !s.mustGiveWay(); lasted = s.note(false) {
				time.Sleep(round)
			}
			return lasted
		}
		assert.Equal(t, 75*time.Second, term())
		time.Sleep(time.Hour) // on standby
		assert.Equal(t, 150*time.Second, term())

		s.swept(true)
		assert.NotZero(t, s.note(true), "while sweeps fail")
		s.swept(false)
		assert.Zero(t, s.note(true))
		assert.Equal(t, 75*time.Second, term())
	})
}
