package store_test

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"pgregory.net/rapid"

	"github.com/signal-spindle/spindle/store"
)

// A trial runs the model and the store side by side, in a queue of its own.
type trial struct {
	model
	r     *rig
	ctx   context.Context
	queue string
	// repeatRules lets submissions have oncePerIncident and runAgain.
	repeatRules bool
	// approvals lets them need approval.
	approvals bool
	// limited lets them have groups, and lets the queue have limits and throttles.
	limited bool
	// linked lets there be batches with dependencies, and follow-ups.
	linked      bool
	submissions int
}

// invent draws a submission, with no key.
func (x *trial) invent(t *rapid.T) *modelSignal {
	s := &modelSignal{phase: store.Pending, req: store.Request{
		Queue:       x.queue,
		Fingerprint: rapid.SampledFrom([]string{"f", "", "g"}).Draw(t, "fingerprint"),
		Target:      rapid.SampledFrom([]string{"", "t"}).Draw(t, "target"),
		Priority:    rapid.IntRange(0, 1).Draw(t, "priority"),
		MaxAttempts: rapid.IntRange(1, 3).Draw(t, "maxAttempts"),
		AtMostOnce:  rapid.IntRange(0, 3).Draw(t, "atMostOnce") == 3,
	}}
	s.req.NeedsApproval = x.approvals && rapid.Bool().Draw(t, "needsApproval")
	if x.limited {
		s.req.Group = rapid.SampledFrom([]string{"a", "b", ""}).Draw(t, "group")
	}
	if rapid.IntRange(0, 9).Draw(t, "delayed") == 9 {
		s.req.Delay, s.early = time.Hour, true
	}
	x.submissions++
	s.req.Payload = fmt.Append(nil, x.submissions)
	if s.req.Fingerprint != "" && x.repeatRules {
		s.incident, s.again = rapid.IntRange(0, 4).Draw(t, "incident"), rapid.IntRange(0, 2).Draw(t, "runAgain") == 2
		s.once = s.incident > 0 && s.req.Fingerprint == "f" && rapid.IntRange(0, 3).Draw(t, "oncePerIncident") < 3
		s.req.OccurredAt, s.req.OncePerIncident, s.req.RunAgain = incident(s.incident), s.once, s.again
	}
	return s
}

func (x *trial) submit(t *rapid.T) {
	s := x.invent(t)
	s.req.IdempotencyKey = rapid.SampledFrom([]string{"", "", "", "k", "l", fmt.Sprint(x.submissions)}).Draw(t, "key")
	if known, ok := x.keys[s.req.IdempotencyKey]; ok {
		x.resend(t, s.req, known)
		return
	}
	payload, key := string(s.req.Payload), s.req.IdempotencyKey
	result, err := x.r.Submit(x.ctx, s.req)
	counted := x.place(s)
	if counted == nil {
		require.ErrorIs(t, err, store.ErrActiveTwin)
		return
	}
	if key != "" {
		x.keys[key] = modelKey{payload, store.Result{ID: result.ID, Duplicate: true, OccurrenceCount: result.OccurrenceCount}}
	}
	require.NoError(t, err)
	if counted != s {
		s = counted
	} else {
		s.id, x.signals = result.ID, append(x.signals, s)
		x.settle(s)
	}
	s.seen++
	require.Equal(t, store.Result{ID: s.id, Duplicate: s.seen > 1, OccurrenceCount: int64(s.seen), BeganStorm: s.seen == 5}, result)
}

func (x *trial) claim(t *rapid.T) {
	if slices.ContainsFunc(x.signals, (*modelSignal).overdue) { // which of them a claim would meet depends on their order
		x.sweep(t, 0)
	}
	acknowledge, claimable := rapid.Bool().Draw(t, "acknowledge"), x.claimable()
	req := store.ClaimRequest{Queue: x.queue, Worker: "w", Acknowledge: acknowledge}
	claims, err := x.r.Claim(x.ctx, req)
	due := slices.DeleteFunc(slices.Clone(claimable), x.mayWait)
	onlyInLine := len(due) > 0 && !slices.ContainsFunc(due, func(s *modelSignal) bool { return !x.behindHeldBack(s) })
	for deadline := time.Now().Add(patience); onlyInLine && err == nil && len(claims) == 0 && time.Now().Before(deadline); time.Sleep(tick) {
		claims, err = x.r.Claim(x.ctx, req)
	}
	require.NoError(t, err)
	require.Contains(t, []int{min(1, len(due)), min(1, len(claimable))}, len(claims), "with %+v, and these throttled: %v", x.limits, x.throttled)
	for _, c := range claims {
		at := slices.IndexFunc(claimable, func(s *modelSignal) bool { return s.id == c.Signal.ID })
		require.NotEqual(t, -1, at, "claimed what is not claimable")
		s := claimable[at]
		for _, other := range slices.DeleteFunc(due, x.behindHeldBack) {
			require.LessOrEqual(t, other.req.Priority, s.req.Priority)
		}
		s.phase, s.claim, s.fence = store.Processing, &modelClaim{Claim: c, of: s}, s.fence+1
		if s.begun = acknowledge && !s.req.AtMostOnce && s.attempt+1 < s.req.MaxAttempts; s.begun {
			s.attempt++
		}
		x.claims = append(x.claims, s.claim)
		s.requireNotes(t, c.Signal)
		if s.after != nil {
			x.requireInputs(t, s)
		}
	}
}

// recent draws from items, and favours the latest.
func recent[T any](t *rapid.T, items []T) T {
	if len(items) == 0 {
		t.Skip()
	}
	return items[len(items)-1-rapid.IntRange(0, min(len(items)-1, 4)).Draw(t, "back")]
}

func (x *trial) acknowledge(t *rapid.T) { x.acknowledgeClaim(t, recent(t, x.claims)) }

func (x *trial) acknowledgeClaim(t *rapid.T, c *modelClaim) {
	_, err := x.r.Acknowledge(x.ctx, c.Claim, time.Minute)
	if c.of.claim != c {
		require.ErrorIs(t, err, store.ErrClaimLost)
		return
	}
	switch s := c.of; {
	case !s.begun && s.cancel && s.req.AtMostOnce:
		require.ErrorIs(t, err, store.ErrCancelled)
		x.end(s, "release")
		c.ended, c.left = "release", s.phase
		return
	case s.overdue():
		require.ErrorIs(t, err, store.ErrCancelled)
		x.drop(s, store.CancelExpired)
		return
	}
	require.NoError(t, err)
	if !c.of.begun {
		c.of.begun, c.of.attempt = true, c.of.attempt+1
	}
}

func (x *trial) heartbeat(t *rapid.T) {
	standings, err := x.r.Heartbeat(x.ctx, pluck(x.claims, func(c *modelClaim) *store.Claim { return c.Claim })...)
	require.NoError(t, err)
	for i, c := range x.claims {
		want := store.ClaimLost
		switch {
		case c.ended == "complete":
			want = store.ClaimCompleted
		case c.of.claim == c && c.of.cancel:
			want = store.ClaimCancelRequested
		case c.of.claim == c:
			want = store.ClaimHeld
		}
		require.Equal(t, want, standings[i])
	}
}

func (x *trial) finish(t *rapid.T) {
	c, how := recent(t, x.claims), rapid.SampledFrom([]string{"give up", "fail", "complete", "release", "unstarted", "snooze"}).Draw(t, "how")
	if rapid.IntRange(0, 3).Draw(t, "skips acknowledging") < 3 {
		x.acknowledgeClaim(t, c)
	}
	x.finishClaim(t, c, how)
}

func (x *trial) finishClaim(t *rapid.T, c *modelClaim, how string) {
	s, kind := c.of, strings.NewReplacer("give up", "fail", "unstarted", "release").Replace(how)
	c.SetOutput(fmt.Append(nil, c.Signal.Fence))
	var phase store.Phase
	var err error
	switch how {
	case "unstarted":
		phase, err = x.r.ReleaseUnstarted(x.ctx, c.Claim, "")
	case "snooze":
		phase, err = x.r.Snooze(x.ctx, c.Claim, 0)
	case "complete":
		phase, err = store.Completed, x.r.Complete(x.ctx, c.Claim)
	case "release":
		phase, err = x.r.Release(x.ctx, c.Claim, "")
	default:
		phase, err = x.r.Fail(x.ctx, c.Claim, store.Failure{Permanent: how == "give up", RetryAfter: time.Nanosecond})
	}
	switch {
	case c.ended == kind: // a repeat
	case s.claim != c:
		require.ErrorIs(t, err, store.ErrClaimLost)
		return
	case how == "complete" && len(s.stepsBegun) > 0:
		require.ErrorIs(t, err, store.ErrStepInDoubt)
		return
	case !s.begun && kind != "release" && kind != "snooze":
		require.ErrorIs(t, err, store.ErrNotAcknowledged)
		return
	case how == "complete":
		s.phase, s.claim, c.ended, c.left = store.Completed, nil, kind, store.Completed
		s.output, s.suspicion = fmt.Sprint(s.fence), ""
		delete(x.strikes, s.key())
		x.transact(func() {
			x.settle(s)
			x.storeFollowUps(t, c)
		})
	default:
		x.end(s, how)
		c.ended, c.left = kind, s.phase
	}
	require.NoError(t, err)
	require.Equal(t, c.left, phase)
}

func (x *trial) reclaim(t *rapid.T) {
	s, want := recent(t, x.claims).of, 0
	if s.phase == store.Processing {
		x.r.abandon(s.claim.Claim)
		x.end(s, "reclaim")
		want = 1
	}
	x.sweep(t, want)
}

func (x *trial) sweep(t *rapid.T, reclaimed int) {
	reclaims, err := x.r.Sweep(x.ctx, window)
	require.NoError(t, err)
	require.Len(t, reclaims, reclaimed)
	for _, s := range x.signals {
		if s.overdue() && s.phase != store.Processing {
			x.drop(s, store.CancelExpired)
		}
	}
}

// passStartBy gives a signal a time to start that has passed. No other is overdue then,
// since a sweep would cancel two in no fixed order.
func (x *trial) passStartBy(t *rapid.T) {
	s := recent(t, x.signals)
	if slices.ContainsFunc(x.signals, func(s *modelSignal) bool {
		return s.late && !s.spun && (!s.phase.Terminal() || s.reason == store.CancelDependency)
	}) {
		t.Skip()
	}
	x.r.set(bson.M{"startBy": ago(time.Minute)}, s.id)
	s.late = true
}

func (x *trial) resolve(t *rapid.T) {
	like, n, want := recent(t, x.signals), rapid.IntRange(1, 4).Draw(t, "incident"), ""
	if like.req.Fingerprint == "" {
		t.Skip()
	}
	id, err := x.r.Resolve(x.ctx, store.Request{Queue: x.queue, Target: like.req.Target, Fingerprint: like.req.Fingerprint, OccurredAt: incident(n)})
	require.NoError(t, err)
	for _, find := range []func(*modelSignal) *modelSignal{x.successorOf, x.holderOf} {
		if s := find(like); s != nil && s.unbegun() && s.incident <= n {
			x.drop(s, store.CancelResolved)
			want = cmp.Or(want, s.id)
		}
	}
	require.Equal(t, want, id)
}

// actOn returns the refusal, if there is one.
func (x *trial) actOn(t *rapid.T, action store.Action, s *modelSignal) error {
	report, err := x.r.Act(x.ctx, store.Decision{Action: action, Filter: store.Filter{IDs: []string{s.id}}})
	require.NoError(t, err)
	return report.Refusal
}

func (x *trial) markDone(t *rapid.T) {
	s := recent(t, x.signals)
	if refusal := x.actOn(t, store.ActionMarkDone, s); !s.inReview {
		require.ErrorIs(t, refusal, store.ErrWrongPhase)
		return
	}
	s.phase, s.inReview, s.actions, s.stepsBegun = store.Completed, false, s.actions+1, nil
	delete(x.strikes, s.key())
	x.settle(s)
}

func (x *trial) reclaimByHand(t *rapid.T) {
	s := recent(t, x.claims).of
	require.ErrorIs(t, x.actOn(t, store.ActionReclaim, s), store.ErrWrongPhase, "its worker is not silent")
	if s.phase == store.Processing {
		x.r.set(bson.M{"claimedAt": ago(time.Hour), "timeout": ago(-time.Hour)}, s.id)
		require.NoError(t, x.actOn(t, store.ActionReclaim, s))
		s.actions++
		x.end(s, "reclaim")
	}
}

func (x *trial) cancel(t *rapid.T) {
	s := recent(t, x.signals)
	x.cancelled(t, s, second(x.r.Cancel(x.ctx, s.id)))
}

func (x *trial) cancelled(t *rapid.T, s *modelSignal, err error) {
	switch {
	case s.phase.Terminal() && !s.inReview:
		require.ErrorIs(t, err, store.ErrWrongPhase)
		return
	case s.phase == store.Processing:
		s.cancel = true
	default:
		s.phase, s.inReview = store.Cancelled, false
		x.settle(s)
	}
	s.actions++
	require.NoError(t, err)
}

func (x *trial) retry(t *rapid.T) {
	s := recent(t, x.signals)
	x.retried(t, s, second(x.r.Retry(x.ctx, s.id)))
}

func (x *trial) retried(t *rapid.T, s *modelSignal, err error) {
	if s.retriable() {
		x.expireHolderOf(s)
	}
	switch holder := x.holderOf(s); {
	case !s.retriable():
		require.ErrorIs(t, err, store.ErrWrongPhase)
	case holder != nil && holder != s:
		require.ErrorIs(t, err, store.ErrActiveTwin)
	default:
		require.NoError(t, err)
		s.attempt, s.cancel, s.inReview, s.stepsBegun = 0, false, false, nil
		s.late, s.actions = false, s.actions+1
		s.revive()
		x.tellDependents()
	}
}

// actOnWhatWasSeen acts on a signal as it stood at some earlier step.
func (x *trial) actOnWhatWasSeen(t *rapid.T) {
	seen, action := recent(t, x.sightings), rapid.SampledFrom([]store.Action{store.ActionRetry, store.ActionCancel, store.ActionApprove}).Draw(t, "action")
	rerun, s := rapid.Bool().Draw(t, "rerun"), seen.of
	report, err := x.r.Act(x.ctx, store.Decision{
		Action: action, Rerun: rerun, Seen: []store.Sighting{{ID: s.id, Fence: new(int64(seen.fence)), Phase: seen.phase}},
	})
	require.NoError(t, err)
	switch {
	case s.fence != seen.fence || s.phase != seen.phase:
		require.ErrorIs(t, report.Refusal, store.ErrChanged)
	case action == store.ActionCancel:
		x.cancelled(t, s, report.Refusal)
	case action == store.ActionApprove:
		x.approved(t, s, report.Refusal)
	case s.retriable() && (s.req.AtMostOnce || len(s.stepsBegun) > 0) && !rerun:
		require.ErrorIs(t, report.Refusal, store.ErrNoConsent)
	default:
		x.retried(t, s, report.Refusal)
	}
}

func (x *trial) look(t *rapid.T) {
	s := recent(t, x.signals)
	x.sightings = append(x.sightings, modelSighting{s, s.fence, s.phase})
}

// list returns the stored signals, which must be as many as the model's, oldest first.
func (x *trial) list(t *rapid.T) []store.Signal {
	page, err := x.r.List(x.ctx, store.Filter{Queue: x.queue}, "", 1000)
	require.NoError(t, err)
	require.Len(t, page.Signals, len(x.signals))
	slices.Reverse(page.Signals)
	return page.Signals
}

func (x *trial) compare(t *rapid.T) {
	for i, got := range x.list(t) {
		s := x.signals[i]
		require.Equal(t,
			fmt.Sprintln(s.id, s.phase, s.attempt, s.fence, s.seen, s.cancel, s.inReview),
			fmt.Sprintln(got.ID, got.Phase, got.Attempt, got.Fence, got.Deduplication.OccurrenceCount, got.CancelRequested, got.RequiresManualReview),
			"id, phase, attempt, fence, occurrences, cancelRequested, review")
		require.Equal(t,
			fmt.Sprintln(s.id, s.once, s.again, s.predecessor, s.reason, string(s.req.Payload), s.phase == store.Waiting, min(s.actions, 20)),
			fmt.Sprintln(got.ID, got.OncePerIncident, got.RunAgain, got.Predecessor, got.CancelReason, string(got.Payload), got.WaitingFor != nil, len(got.Actions)),
			"id, oncePerIncident, runAgain, predecessor, cancelReason, payload, waitingFor, actions")
		require.Equal(t, fmt.Sprintln(s.stepsBegun, s.snoozes, s.suspicion), fmt.Sprintln(got.StepsBegun, got.Snoozes, got.Suspicion), "stepsBegun, snoozes, suspicion")
		require.Equal(t, fmt.Sprintln(s.req.Group, s.tick.UTC()), fmt.Sprintln(got.Group, got.ScheduledFor.UTC()), "group, scheduledFor")
		s.requireApproval(t, got)
		s.requireDependencies(t, got)
		require.Equal(t, s.inReview, got.Allows(store.ActionMarkDone))
		require.Equal(t, s.ended(), got.Allows(store.ActionDelete))
		require.Equal(t, s.retriable(), got.Allows(store.ActionRetry))
		require.Equal(t, s.inReview || !s.phase.Terminal() && (s.phase != store.Processing || !s.cancel), got.Allows(store.ActionCancel))
	}
}

// A failure prints its seed, for -rapid.seed. To look harder, raise -rapid.checks.
func TestTheStoreAgreesWithAModel(t *testing.T) {
	t.Parallel()
	r, trials := open(t, func(c *store.Config) { c.BlockAfter = modelBlockAfter }).patient(), 0
	rapid.Check(t, func(t *rapid.T) {
		trials++
		x := &trial{r: r, ctx: t.Context(), queue: fmt.Sprint(trials), repeatRules: rapid.IntRange(0, 2).Draw(t, "repeat rules") < 2}
		x.approvals = rapid.Bool().Draw(t, "approvals")
		x.linked = rapid.IntRange(0, 2).Draw(t, "linked") < 2
		x.awaitTelling = func() { x.awaitSettled(t) }
		x.keys = map[string]modelKey{}
		x.strikes = map[[2]string]map[*modelSignal]bool{}
		x.throttled = map[string]bool{}
		x.limited = rapid.Bool().Draw(t, "limited")
		if x.limited {
			x.setRates(t)
		}
		t.Cleanup(func() { _, _ = r.signals().DeleteMany(r.t.Context(), bson.M{}) }) // a sweep sees every queue
		t.Repeat(map[string]func(*rapid.T){
			"": x.compare, "submit": x.submit, "claim": x.claim, "acknowledge": x.acknowledge, "heartbeat": x.heartbeat,
			"finish": x.finish, "reclaim": x.reclaim, "cancel": x.cancel, "retry": x.retry,
			"look": x.look, "act on what was seen": x.actOnWhatWasSeen,
			"pass startBy": x.passStartBy, "resolve": x.resolve, "mark done": x.markDone, "reclaim by hand": x.reclaimByHand,
			"note": x.note, "read": x.read, "retry steps": x.retrySteps,
			"run now": x.runNow, "delete": x.erase, "find": x.search, "audit": x.audit,
			"approve": x.approve, "count approvals": x.countApprovals,
			"set concurrency": x.setConcurrency, "throttle": x.throttle, "fill": x.fill, "explain": x.explain, "tick": x.tick,
			"submit a batch": x.submitBatch, "resend a batch": x.resendBatch, "follow up": x.followUp, "fail and mend": x.failAndMend,
			"lead on": func(t *rapid.T) { x.submitBatch(t); x.claim(t); x.followUp(t) },
			"work":    x.work,
			"begin":   func(t *rapid.T) { x.submitApproved(t); x.claim(t); x.acknowledge(t); x.submit(t) },
			"spin":    func(t *rapid.T) { x.submitApproved(t); x.claim(t); x.finish(t) },
		})
	})
}
