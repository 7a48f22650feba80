package wire

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/signal-spindle/spindle/store"
)

func TestTitle(t *testing.T) {
	digest, labels := strings.Repeat("a1", 32), store.Labels{"job": "node", "instance": "db-1:9100"}
	for want, s := range map[string]store.Signal{
		"":                      {Target: "db-1", Labels: labels},
		digest:                  {Fingerprint: digest, Target: "db-1"},
		"DiskFull on db-1":      {Kind: "DiskFull", Fingerprint: digest, Target: "db-1", Labels: labels},
		"DiskFull on db-1:9100": {Kind: "DiskFull", Fingerprint: digest, Labels: labels},
		"Watchdog":              {Kind: "Watchdog", Fingerprint: digest, Labels: store.Labels{"severity": "none"}},
		"charge (order-7)":      {Kind: "charge", Fingerprint: "order-7", IdempotencyKey: "k"},
		"charge (order-8)":      {Kind: "charge", IdempotencyKey: "order-8"},
	} {
		assert.Equal(t, want, Title(s))
	}
}

func TestProgress(t *testing.T) {
	for want, p := range map[string]store.Progress{
		"":                              {},
		"starting":                      {Note: "starting"},
		"7 done":                        {Done: 7},
		"999 of 1000 (99%): rows":       {Done: 999, Total: 1000, Note: "rows"},
		"12 of 10 (100%)":               {Done: 12, Total: 10},
		"0 of 9223372036854775807 (0%)": {Total: math.MaxInt64},
	} {
		assert.Equal(t, want, Progress(p))
	}
}

func TestABackoffAfterASnoozeIsNoSnooze(t *testing.T) {
	now := time.Now()
	s := store.Signal{Phase: store.Pending, Snoozes: 1, Fence: 2, RunAt: now.Add(time.Minute), History: []store.Attempt{{Fence: 1}}}
	assert.True(t, Snoozed(s, now))
	assert.False(t, Snoozed(s, s.RunAt))
	s.History[0].Fence = 2
	assert.False(t, Snoozed(s, now))
}

func TestStepsAreInDoubtOnlyOnceTheSpinIsOver(t *testing.T) {
	s := store.Signal{Phase: store.Processing, Steps: []store.Step{{Name: "a"}, {Name: "b", Settled: true}}, StepsBegun: []string{"c"}}
	steps, omitted := Steps(s, 1)
	assert.Equal(t, []Step{{s.Steps[1], 2, StepSettled}, {store.Step{Name: "c", Once: true}, 3, StepBegun}}, steps)
	assert.Equal(t, 1, omitted)
	assert.Empty(t, Doubt(s))

	s.Phase = store.Timeout
	assert.Equal(t, `step "c" is in doubt`, Doubt(s))
	s.StepsBegun = []string{"c", "d", "e", "f", "g"}
	assert.Equal(t, `steps "c", "d", "e" and 2 more are in doubt`, Doubt(s))
}
