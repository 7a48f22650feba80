// Package view is the store as one principal may see and change it. The API's routes and the
// console's pages go through it, so that the scope and the actor are applied in one place.
// It checks no role: each route and page declares its own.
package view

import (
	"context"
	"iter"
	"slices"
	"time"

	"github.com/signal-spindle/spindle/gateway/internal/auth"
	"github.com/signal-spindle/spindle/store"
)

// A View has the methods of [store.Store] that a front end needs, each held to the principal's queues.
type View struct {
	store *store.Store
	actor string
	scope store.Scope
}

// Of returns st as p may see and change it.
func Of(st *store.Store, p auth.Principal) View { return View{st, p.Name, p.Scope} }

// Allow returns a [store.ErrOutOfScope] unless the principal may use queue.
func (v View) Allow(queue string) error { return v.scope.Allow(queue) }

// Request is [store.Request.Within]. Every request of the principal's goes through it before it is stored.
func (v View) Request(req store.Request) (store.Request, error) { return req.Within(v.scope) }

// FindClaim is [store.Store.FindClaimUpTo].
func (v View) FindClaim(ctx context.Context, id, token string, maxBytes int) (c *store.Claim, whole bool, err error) {
	return v.store.FindClaimIn(ctx, v.scope, id, token, maxBytes)
}

// Conceal is [store.Store.Conceal], for signals that came with a claim.
func (v View) Conceal(ctx context.Context, signals ...*store.Signal) error {
	return v.store.Conceal(ctx, v.scope, signals...)
}

// Get is [store.Store.Get].
func (v View) Get(ctx context.Context, id string) (store.Signal, error) {
	return v.store.GetIn(ctx, v.scope, id)
}

// Await is [store.Store.Await].
func (v View) Await(ctx context.Context, id string) (store.Signal, error) {
	return v.store.AwaitIn(ctx, v.scope, id)
}

// List is [store.Store.List].
func (v View) List(ctx context.Context, filter store.Filter, after string, limit int) (store.Page, error) {
	filter.Scope = v.scope
	page, err := v.store.List(ctx, filter, after, limit)
	if err != nil {
		return store.Page{}, err
	}
	return page, v.concealAll(ctx, page.Signals)
}

// All is [store.Store.All].
func (v View) All(ctx context.Context, filter store.Filter) iter.Seq2[store.Signal, error] {
	filter.Scope = v.scope
	return func(yield func(store.Signal, error) bool) {
		for page, err := range v.store.Pages(ctx, filter, "") {
			if err == nil {
				err = v.concealAll(ctx, page.Signals)
			}
			if err != nil {
				yield(store.Signal{}, err)
				return
			}
			for _, signal := range page.Signals {
				if !yield(signal, nil) {
					return
				}
			}
		}
	}
}

// Count is [store.Store.Count].
func (v View) Count(ctx context.Context, filter store.Filter) (store.Count, error) {
	filter.Scope = v.scope
	return v.store.Count(ctx, filter)
}

// LatestReclaimed is [store.Store.LatestReclaimed].
func (v View) LatestReclaimed(ctx context.Context, since time.Time, limit int) ([]store.Signal, error) {
	signals, err := v.store.LatestReclaimed(ctx, v.scope, since, limit)
	if err != nil {
		return nil, err
	}
	return signals, v.concealAll(ctx, signals)
}

func (v View) concealAll(ctx context.Context, signals []store.Signal) error {
	each := make([]*store.Signal, len(signals))
	for i := range signals {
		each[i] = &signals[i]
	}
	return v.Conceal(ctx, each...)
}

// Inputs is [store.Store.Inputs].
func (v View) Inputs(ctx context.Context, id string) iter.Seq2[store.Input, error] {
	return v.store.InputsIn(ctx, v.scope, id)
}

// DependencyGraph is [store.Store.DependencyGraph].
func (v View) DependencyGraph(ctx context.Context, id string) (store.DependencyGraph, error) {
	return v.store.DependencyGraphIn(ctx, v.scope, id)
}

// HeldBack is [store.Store.HeldBack].
func (v View) HeldBack(ctx context.Context, signal store.Signal) (reason string, err error) {
	if err := v.Allow(signal.Queue); err != nil {
		return "", err
	}
	return v.store.HeldBack(ctx, signal)
}

// Act is [store.Store.Act], with the principal as its actor.
func (v View) Act(ctx context.Context, d store.Decision) (store.Report, error) {
	d.Actor, d.Scope = v.actor, v.scope
	return v.store.Act(ctx, d)
}

// Audit is [store.Store.Audit].
func (v View) Audit(ctx context.Context, filter store.AuditFilter, after string, limit int) (store.AuditPage, error) {
	filter.Scope = v.scope
	return v.store.Audit(ctx, filter, after, limit)
}

// Activity is [store.Store.Activity]. A queue that the principal may not know of has had none.
func (v View) Activity(ctx context.Context, queue string, step time.Duration, n int) ([]store.Interval, error) {
	switch {
	case queue == "":
		return v.store.ActivityIn(ctx, v.scope, step, n)
	case !v.scope.Has(queue):
		return v.store.ActivityIn(ctx, store.Scope{}, step, n)
	}
	return v.store.Activity(ctx, queue, step, n)
}

// Limits is [store.Store.Limits].
func (v View) Limits(ctx context.Context, queue string) (store.QueueLimits, error) {
	if err := v.Allow(queue); err != nil {
		return store.QueueLimits{}, err
	}
	return v.store.Limits(ctx, queue)
}

// GetSchedule is [store.Store.GetSchedule].
func (v View) GetSchedule(ctx context.Context, name string) (store.ScheduleStatus, error) {
	return v.store.GetScheduleIn(ctx, v.scope, name)
}

// Schedules is [store.Store.Schedules].
func (v View) Schedules(ctx context.Context) ([]store.ScheduleStatus, error) {
	all, err := v.store.Schedules(ctx)
	return v.OwnSchedules(all), err
}

// Stats is [store.Store.Stats].
func (v View) Stats(ctx context.Context) (store.Stats, error) {
	all, err := v.store.Stats(ctx)
	return v.OwnStats(all), err
}

// The rest cut down what was read for everyone, and leave that as it is, so that it can be cached.

// OwnStats returns the principal's part of all.
func (v View) OwnStats(all store.Stats) store.Stats { return all.Within(v.scope) }

// OwnSchedules returns the principal's part of all.
func (v View) OwnSchedules(all []store.ScheduleStatus) []store.ScheduleStatus {
	return within(v.scope, all, func(s store.ScheduleStatus) string { return s.Request.Queue })
}

// OwnLimits returns the principal's part of all.
func (v View) OwnLimits(all []store.QueueLimits) []store.QueueLimits {
	return within(v.scope, all, func(l store.QueueLimits) string { return l.Queue })
}

// OwnApprovals returns the principal's part of all.
func (v View) OwnApprovals(all []store.ApprovalStats) []store.ApprovalStats {
	return within(v.scope, all, func(a store.ApprovalStats) string { return a.Queue })
}

func within[T any](scope store.Scope, all []T, queueOf func(T) string) []T {
	return slices.DeleteFunc(slices.Clone(all), func(each T) bool { return !scope.Has(queueOf(each)) })
}
