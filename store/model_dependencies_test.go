package store_test

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"pgregory.net/rapid"

	"github.com/signal-spindle/spindle/store"
)

func (s *modelSignal) failed() bool { return s.ended() && s.phase != store.Completed }

// dependencies counts afresh, where the store keeps count.
func (s *modelSignal) dependencies() store.Dependencies {
	d := store.Dependencies{Total: len(s.after)}
	for _, dependency := range s.after {
		switch {
		case dependency.failed():
			d.Failed++
		case !dependency.ended():
			d.Unfinished++
		}
	}
	return d
}

func (s *modelSignal) doomed() bool { return s.dependencies().Failed > 0 && !s.req.AfterFailure }

// causes returns the failures, at any depth, that could have cancelled s.
func (s *modelSignal) causes() (ids []string) {
	for _, dependency := range s.after {
		switch {
		case dependency.reason == store.CancelDependency:
			ids = append(ids, dependency.causes()...)
		case dependency.failed():
			ids = append(ids, dependency.id)
		}
	}
	return ids
}

func (s *modelSignal) hasConditionsOf(other *modelSignal) bool {
	within := func(some, all []*modelSignal) bool {
		return !slices.ContainsFunc(some, func(d *modelSignal) bool { return !slices.Contains(all, d) })
	}
	return within(s.after, other.after) && within(other.after, s.after) && s.req.AfterFailure == other.req.AfterFailure
}

// tellDependents applies the rules of dependencies until none has more to say.
func (m *model) tellDependents() {
	if m.inTransaction || !slices.ContainsFunc(m.signals, func(s *modelSignal) bool { return s.after != nil }) {
		return
	}
	m.inTransaction = true
	for slices.ContainsFunc(m.signals, m.hear) {
		continue
	}
	m.inTransaction = false
	m.awaitTelling()
}

// hear reports whether its dependencies have changed s.
func (m *model) hear(s *modelSignal) bool {
	awaits := s.phase == store.Waiting && s.awaitsDependencies
	switch {
	case awaits && s.doomed():
		m.drop(s, store.CancelDependency)
	case awaits && s.dependencies().Unfinished == 0:
		s.awaitsDependencies = false
		s.queueUp()
	case s.phase == store.Waiting && !awaits && s.dependencies().Unfinished > 0:
		s.awaitsDependencies = true
	case s.reason == store.CancelDependency && !s.doomed():
		m.bringBack(s)
	default:
		return false
	}
	return true
}

// bringBack puts s where it was, unless another signal has taken that place.
func (m *model) bringBack(s *modelSignal) {
	m.expireHolderOf(s)
	switch holder, successor := m.holderOf(s), m.successorOf(s); {
	case holder == nil, holder == s:
		s.revive()
	case holder.id == s.predecessor && (successor == nil || successor == s):
		s.revive()
		s.phase, s.holds, s.succeeds = store.Waiting, false, true
		m.settle(s)
	default:
		s.reason = store.CancelRedundant
	}
}

// awaitSettled waits for what the store has left to the background, as it does on a slow machine. No sweep helps it.
func (x *trial) awaitSettled(t *rapid.T) {
	for deadline := time.Now().Add(patience); ; time.Sleep(tick) {
		n, err := x.r.signals().CountDocuments(x.ctx, bson.M{"unsettled": true})
		require.NoError(t, err)
		if n == 0 {
			return
		}
		require.True(t, time.Now().Before(deadline), "%d signals have not told their dependents", n)
	}
}

// A modelBatch is requests that are stored whole.
type modelBatch []*modelSignal

func (b modelBatch) requests() []store.Request {
	return pluck(b, func(s *modelSignal) store.Request { return s.req })
}

// inventBatch draws requests that come after each other, and after recent signals.
func (x *trial) inventBatch(t *rapid.T) (batch modelBatch) {
	if !x.linked {
		t.Skip()
	}
	if slices.ContainsFunc(x.signals, (*modelSignal).overdue) { // what a transaction expires tells its dependents only at a sweep
		x.sweep(t, 0)
	}
	names := pluck(x.signals[max(0, len(x.signals)-3):], func(s *modelSignal) string { return s.id })
	for range rapid.IntRange(1, 4).Draw(t, "requests") {
		s := x.invent(t)
		s.req.Ref = fmt.Sprint("ref-", x.submissions)
		for back, name := range slices.Backward(names) {
			if last := back == len(names)-1; (rapid.IntRange(0, 3).Draw(t, "after") < 3) == last {
				s.req.After = append(s.req.After, name)
			}
		}
		s.req.AfterFailure = s.req.After != nil && rapid.IntRange(0, 3).Draw(t, "afterFailure") == 3
		if s.req.After != nil && (x.couldRaceBack(s, batch) || rapid.IntRange(0, 2).Draw(t, "keeps its fingerprint") < 2) {
			s.dropFingerprint()
		}
		batch, names = append(batch, s), append(names, s.req.Ref)
	}
	return batch
}

// couldRaceBack reports whether s could become a second dependent with one fingerprint. A
// retry might bring both back at once, and either may then win it.
func (m *model) couldRaceBack(s *modelSignal, batch modelBatch) bool {
	return slices.ContainsFunc(slices.Concat(m.signals, batch), func(twin *modelSignal) bool {
		absorbs := twin.holds && twin.unbegun() && twin.phase != store.Processing && !twin.superseded
		return twin.key() == s.key() && twin.req.After != nil && !absorbs
	})
}

// placeWhole returns the signal that counts each request. If one is refused it returns nil, and nothing has changed.
func (x *trial) placeWhole(t *rapid.T, batch modelBatch) (counted []*modelSignal) {
	known, n := slices.Concat(x.signals, x.deleted), len(x.signals)
	before, named := pluck(known, func(s *modelSignal) modelSignal { return *s }), map[string]*modelSignal{}
	for _, s := range x.signals {
		named[s.id] = s
	}
	for _, s := range batch {
		for _, name := range s.req.After {
			s.after = append(s.after, named[name])
		}
		s.awaitsDependencies = slices.ContainsFunc(s.after, func(d *modelSignal) bool { return d.phase != store.Completed })
		in := x.place(s)
		if in == nil {
			x.signals = x.signals[:n]
			for i, s := range known {
				*s = before[i]
			}
			return nil
		}
		if in == s {
			x.signals = append(x.signals, s)
			x.settle(s)
		}
		in.seen++
		counted, named[s.req.Ref] = append(counted, in), in
	}
	stored := x.list(t)
	for i := n; i < len(x.signals); i++ {
		x.signals[i].id = stored[i].ID
	}
	return counted
}

// transact makes changes of which dependents hear only afterwards.
func (m *model) transact(changes func()) {
	m.inTransaction = true
	changes()
	m.inTransaction = false
	m.tellDependents()
}

// A modelResend is a batch with idempotency keys, and the ids that it was given.
type modelResend struct {
	requests []store.Request
	ids      []string
}

func resultIDs(results []store.Result) []string {
	return pluck(results, func(r store.Result) string { return r.ID })
}

func (x *trial) submitBatch(t *rapid.T) {
	batch, keyed := x.inventBatch(t), rapid.Bool().Draw(t, "has keys")
	for _, s := range batch {
		if keyed {
			s.req.IdempotencyKey = s.req.Ref
		}
	}
	if rapid.IntRange(0, 7).Draw(t, "ends in an unknown name") == 7 {
		name := rapid.SampledFrom([]string{"01JD3Z8Q4N5X6Y7Z8A9BCDEFGH", "nobody"}).Draw(t, "name")
		_, err := x.r.SubmitBatch(x.ctx, append(batch.requests(), store.Request{Queue: x.queue, After: []string{name}}))
		require.ErrorContains(t, err, name)
		return
	}
	sent := batch.requests() // before the model gives one of them a later duplicate's payload
	results, err := x.r.SubmitBatch(x.ctx, sent)
	var counted []*modelSignal
	x.transact(func() { counted = x.placeWhole(t, batch) })
	if counted == nil {
		require.ErrorIs(t, err, store.ErrActiveTwin)
		require.Empty(t, strings.Join(resultIDs(results), ""))
		return
	}
	require.NoError(t, err)
	require.Equal(t, pluck(counted, func(s *modelSignal) string { return s.id }), resultIDs(results))
	if keyed {
		x.resends = append(x.resends, modelResend{sent, resultIDs(results)})
	}
}

// resendBatch changes nothing, however far the batch has got.
func (x *trial) resendBatch(t *rapid.T) {
	sent := recent(t, x.resends)
	results, err := x.r.SubmitBatch(x.ctx, sent.requests)
	require.NoError(t, err)
	require.Equal(t, sent.ids, resultIDs(results))
}

// followUp gives a claim follow-ups, and ends it at once in any way, while they still suit the model.
func (x *trial) followUp(t *rapid.T) {
	c := recent(t, x.claims)
	if c.followUps != nil {
		t.Skip()
	}
	c.followUps = x.inventBatch(t)
	require.NoError(t, x.r.FollowUp(x.ctx, c.Claim, c.followUps.requests()...))
	x.acknowledgeClaim(t, c)
	x.finishClaim(t, c, rapid.SampledFrom([]string{"complete", "complete", "fail", "snooze"}).Draw(t, "how"))
	if c.of.claim == c { // it has a step in doubt
		x.finishClaim(t, c, "release")
	}
}

// storeFollowUps is part of c's completion.
func (x *trial) storeFollowUps(t *rapid.T, c *modelClaim) {
	for _, s := range c.followUps {
		s.followUpOf = c.of.id
	}
	c.of.followUpsDropped = c.followUps != nil && x.placeWhole(t, c.followUps) == nil
}

// failAndMend takes a batch through a failure and its retry, which single moves seldom do.
func (x *trial) failAndMend(t *rapid.T) {
	x.submitBatch(t)
	x.compare(t)
	cause := recent(t, x.signals)
	for len(cause.after) > 0 && rapid.IntRange(0, 3).Draw(t, "goes further up") < 3 {
		cause = recent(t, cause.after)
	}
	x.cancelled(t, cause, second(x.r.Cancel(x.ctx, cause.id)))
	x.compare(t)
	if rapid.Bool().Draw(t, "another comes between") {
		x.submit(t)
	}
	x.retried(t, cause, second(x.r.Retry(x.ctx, cause.id)))
}

func (s *modelSignal) requireDependencies(t *rapid.T, got store.Signal) {
	require.Equal(t,
		fmt.Sprintln(s.id, s.dependencies(), s.req.AfterFailure, s.followUpOf, s.followUpsDropped),
		fmt.Sprintln(got.ID, got.Dependencies, got.AfterFailure, got.FollowUpOf, got.FollowUpsDropped != ""),
		"id, dependencies, afterFailure, followUpOf, followUpsDropped")
	causes := []string{""}
	if s.reason == store.CancelDependency {
		causes = s.causes()
	}
	require.Contains(t, causes, got.CancelCause, "the cause of %s", s.id)
}

func (x *trial) requireInputs(t *rapid.T, s *modelSignal) {
	var got []string
	for input, err := range x.r.Inputs(x.ctx, s.id) {
		require.NoError(t, err)
		got = append(got, fmt.Sprintln(input.ID, input.Phase, string(input.Output)))
	}
	require.Equal(t, fmt.Sprint(pluck(s.after, func(d *modelSignal) string { return fmt.Sprintln(d.id, d.phase, d.output) })), fmt.Sprint(got))
}
