package main

import (
	"context"
	"errors"
	"time"

	"github.com/signal-spindle/spindle/store"
)

// mailLimits is the partner's quota, which all copies of the shop share.
var mailLimits = store.Limits{Rate: store.Pace{Starts: 10, Per: time.Second}, Burst: 5}

// largeOrder is the amount, in cents, from which an operator must approve a charge.
const largeOrder = 100_000

const refresh = "refresh-acme"

// setPolicies is safe to call at every start: setting what is already stored changes nothing.
func (s shop) setPolicies(ctx context.Context, refreshCron string) error {
	apply := func(d store.Decision) error {
		d.Actor = "shop" // the audit trail tells its changes from an operator's
		_, err := s.signals.Act(ctx, d)
		return err
	}
	if err := apply(store.Decision{Action: store.ActionSetLimits, Queues: []string{Email.Queue}, Limits: mailLimits}); err != nil {
		return err
	}
	schedule := store.Schedule{Name: refresh, Cron: refreshCron, Zone: "Europe/London", Request: importOf("acme")}
	if refreshCron != "" {
		return apply(store.Decision{Action: store.ActionSetSchedule, Schedule: schedule})
	}
	if err := apply(store.Decision{Action: store.ActionRemoveSchedule, Schedule: schedule}); !errors.Is(err, store.ErrNoSchedule) {
		return err
	}
	return nil
}
