package store_test

import (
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

// A modelSignal is what the rules say of one signal. The model knows no clock:
// the test makes signals due and claims old, and no block lasts long enough to end.
type modelSignal struct {
	id                      string
	req                     store.Request
	phase                   store.Phase
	claim                   *modelClaim
	attempt, fence, seen    int
	begun, cancel, inReview bool
}

type modelClaim struct {
	*store.Claim
	of *modelSignal
	// ended is how its worker ended it, and left is the phase that it left behind.
	ended string
	left  store.Phase
}

type modelSighting struct {
	of    *modelSignal
	fence int
	phase store.Phase
}

type model struct {
	sightings []modelSighting
	signals   []*modelSignal
	claims    []*modelClaim
	// strikes holds, by target and fingerprint, who has failed since the last success.
	strikes map[[2]string]map[*modelSignal]bool
}

func (s *modelSignal) key() [2]string { return [2]string{s.req.Target, s.req.Fingerprint} }

func (s *modelSignal) retriable() bool {
	return s.phase != store.Pending && s.phase != store.Processing && s.phase != store.Completed
}

func (m *model) holderOf(like *modelSignal) *modelSignal {
	for _, s := range m.signals {
		if s.req.Fingerprint != "" && s.key() == like.key() && (!s.phase.Terminal() || s.inReview) {
			return s
		}
	}
	return nil
}

func (m *model) claimable() (signals []*modelSignal) {
	for _, s := range m.signals {
		busy := slices.ContainsFunc(m.signals, func(other *modelSignal) bool {
			return other.phase == store.Processing && s.req.Target != "" && other.req.Target == s.req.Target
		})
		if s.phase == store.Pending && !busy {
			signals = append(signals, s)
		}
	}
	return signals
}

// end applies any ending but "complete".
func (m *model) end(s *modelSignal, how string) {
	unknown := how == "release" || how == "reclaim"
	spent := s.begun && how != "release" && (how == "give up" || s.attempt == s.req.MaxAttempts)
	s.phase = store.Pending
	switch {
	case s.begun && s.req.AtMostOnce && unknown:
		s.phase, s.inReview = store.Timeout, true
	case s.begun && s.req.AtMostOnce:
		s.phase = store.Failed
	case s.cancel:
		s.phase = store.Cancelled
	case spent && unknown:
		s.phase = store.Timeout
	case spent:
		s.phase = store.Failed
	}
	if how == "release" && s.begun && !s.inReview {
		s.attempt--
	}
	if (s.phase == store.Failed || s.phase == store.Timeout) && s.req.Fingerprint != "" && how != "release" {
		if m.strikes[s.key()] == nil {
			m.strikes[s.key()] = map[*modelSignal]bool{}
		}
		if m.strikes[s.key()][s] = true; len(m.strikes[s.key()]) >= modelBlockAfter && !s.inReview {
			s.phase = store.Blocked
		}
	}
	s.claim, s.begun = nil, false
}

// modelBlockAfter is low so that short runs reach a block.
const modelBlockAfter = 2

// A trial runs the model and the store side by side, in a queue of its own.
type trial struct {
	model
	r     *rig
	ctx   context.Context
	queue string
}

func (x *trial) submit(t *rapid.T) {
	s := &modelSignal{phase: store.Pending, req: store.Request{
		Queue:       x.queue,
		Fingerprint: rapid.SampledFrom([]string{"f", "", "g"}).Draw(t, "fingerprint"),
		Target:      rapid.SampledFrom([]string{"", "t"}).Draw(t, "target"),
		Priority:    rapid.IntRange(0, 1).Draw(t, "priority"),
		MaxAttempts: rapid.IntRange(1, 3).Draw(t, "maxAttempts"),
		AtMostOnce:  rapid.IntRange(0, 3).Draw(t, "atMostOnce") == 3,
	}}
	result, err := x.r.Submit(x.ctx, s.req)
	require.NoError(t, err)
	if holder := x.holderOf(s); holder != nil {
		s = holder
	} else {
		s.id, x.signals = result.ID, append(x.signals, s)
	}
	s.seen++
	require.Equal(t, store.Result{ID: s.id, Duplicate: s.seen > 1, OccurrenceCount: int64(s.seen), BeganStorm: s.seen == 5}, result)
}

func (x *trial) claim(t *rapid.T) {
	acknowledge, claimable := rapid.Bool().Draw(t, "acknowledge"), x.claimable()
	claims, err := x.r.Claim(x.ctx, store.ClaimRequest{Queue: x.queue, Worker: "w", Acknowledge: acknowledge})
	require.NoError(t, err)
	require.Len(t, claims, min(1, len(claimable)))
	for _, c := range claims {
		at := slices.IndexFunc(claimable, func(s *modelSignal) bool { return s.id == c.Signal.ID })
		require.NotEqual(t, -1, at, "claimed what is not claimable")
		s := claimable[at]
		for _, other := range claimable {
			require.LessOrEqual(t, other.req.Priority, s.req.Priority)
		}
		s.phase, s.claim, s.fence = store.Processing, &modelClaim{Claim: c, of: s}, s.fence+1
		if s.begun = acknowledge && !s.req.AtMostOnce && s.attempt+1 < s.req.MaxAttempts; s.begun {
			s.attempt++
		}
		x.claims = append(x.claims, s.claim)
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
	c, how := recent(t, x.claims), rapid.SampledFrom([]string{"give up", "fail", "complete", "release"}).Draw(t, "how")
	if rapid.IntRange(0, 3).Draw(t, "skips acknowledging") < 3 {
		x.acknowledgeClaim(t, c)
	}
	s, kind := c.of, strings.Replace(how, "give up", "fail", 1)
	var phase store.Phase
	var err error
	switch kind {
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
	case !s.begun && how != "release":
		require.ErrorIs(t, err, store.ErrNotAcknowledged)
		return
	case how == "complete":
		s.phase, s.claim, c.ended, c.left = store.Completed, nil, kind, store.Completed
		delete(x.strikes, s.key())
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
	reclaims, err := x.r.Sweep(x.ctx, window)
	require.NoError(t, err)
	require.Len(t, reclaims, want)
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
	}
	require.NoError(t, err)
}

func (x *trial) retry(t *rapid.T) {
	s := recent(t, x.signals)
	x.retried(t, s, second(x.r.Retry(x.ctx, s.id)))
}

func (x *trial) retried(t *rapid.T, s *modelSignal, err error) {
	switch holder := x.holderOf(s); {
	case !s.retriable():
		require.ErrorIs(t, err, store.ErrWrongPhase)
	case holder != nil && holder != s:
		require.ErrorIs(t, err, store.ErrActiveTwin)
	default:
		require.NoError(t, err)
		s.phase, s.attempt, s.cancel, s.inReview = store.Pending, 0, false, false
	}
}

// actOnWhatWasSeen acts on a signal as it stood at some earlier step.
func (x *trial) actOnWhatWasSeen(t *rapid.T) {
	seen, action := recent(t, x.sightings), rapid.SampledFrom([]store.Action{store.ActionRetry, store.ActionCancel}).Draw(t, "action")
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
	case s.retriable() && s.req.AtMostOnce && !rerun:
		require.ErrorIs(t, report.Refusal, store.ErrNoConsent)
	default:
		x.retried(t, s, report.Refusal)
	}
}

func (x *trial) look(t *rapid.T) {
	s := recent(t, x.signals)
	x.sightings = append(x.sightings, modelSighting{s, s.fence, s.phase})
}

func (x *trial) compare(t *rapid.T) {
	page, err := x.r.List(x.ctx, store.Filter{Queue: x.queue}, "", 1000)
	require.NoError(t, err)
	require.Len(t, page.Signals, len(x.signals))
	slices.Reverse(page.Signals)
	for i, s := range x.signals {
		got := page.Signals[i]
		require.Equal(t,
			fmt.Sprintln(s.id, s.phase, s.attempt, s.fence, s.seen, s.cancel, s.inReview),
			fmt.Sprintln(got.ID, got.Phase, got.Attempt, got.Fence, got.Deduplication.OccurrenceCount, got.CancelRequested, got.RequiresManualReview),
			"id, phase, attempt, fence, occurrences, cancelRequested, review")
		require.Equal(t, s.retriable(), got.Allows(store.ActionRetry))
		require.Equal(t, s.inReview || !s.phase.Terminal() && (s.phase != store.Processing || !s.cancel), got.Allows(store.ActionCancel))
	}
}

// A failure prints its seed, for -rapid.seed. To look harder, raise -rapid.checks.
func TestTheStoreAgreesWithAModel(t *testing.T) {
	t.Parallel()
	r, trials := open(t, func(c *store.Config) { c.BlockAfter = modelBlockAfter }), 0
	rapid.Check(t, func(t *rapid.T) {
		trials++
		x := &trial{r: r, ctx: t.Context(), queue: fmt.Sprint(trials)}
		x.strikes = map[[2]string]map[*modelSignal]bool{}
		t.Cleanup(func() { _, _ = r.signals().DeleteMany(r.t.Context(), bson.M{}) }) // a sweep sees every queue
		t.Repeat(map[string]func(*rapid.T){
			"": x.compare, "submit": x.submit, "claim": x.claim, "acknowledge": x.acknowledge, "heartbeat": x.heartbeat,
			"finish": x.finish, "reclaim": x.reclaim, "cancel": x.cancel, "retry": x.retry,
			"look": x.look, "act on what was seen": x.actOnWhatWasSeen,
			"spin": func(t *rapid.T) { x.submit(t); x.claim(t); x.finish(t) },
		})
	})
}
