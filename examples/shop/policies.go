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
	if err := s.signals.SetLimits(ctx, Email.Queue, mailLimits); err != nil {
		return err
	}
	if refreshCron == "" {
		if err := s.signals.RemoveSchedule(ctx, refresh); !errors.Is(err, store.ErrNoSchedule) {
			return err
		}
		return nil
	}
	_, err := s.signals.SetSchedule(ctx, store.Schedule{Name: refresh, Cron: refreshCron, Zone: "Europe/London", Request: importOf("acme")})
	return err
}
