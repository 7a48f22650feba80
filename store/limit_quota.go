package store

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/dispatch"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// A leeway is how many more signals a queue or a group may start at one instant.
type leeway struct {
	bound
	usage
	now    time.Time
	claims int
}

func (q *quota) leewayOf(b bound, used usage, claims int) leeway {
	if !b.rate.IsZero() {
		used.Bucket = used.Bucket.drained(b.rate, b.burst, q.policy.RateClock)
	}
	return leeway{b, used, q.now, claims}
}

func (l leeway) isThrottled() bool { return l.ThrottledUntil.After(l.now) }

func (l leeway) isFull() bool { return l.concurrency > 0 && l.claims >= l.concurrency }

// room is the rule of limits.
func (l leeway) room() int {
	if l.isThrottled() || l.isFull() {
		return 0
	}
	room := math.MaxInt
	if l.concurrency > 0 {
		room = l.concurrency - l.claims
	}
	if !l.rate.IsZero() {
		room = min(room, l.Bucket.room(l.burst))
	}
	return room
}

// lookAgainAfter is the longest that a claimer who is held back goes without a look. Nothing
// tells it of a claim that ends in another process, or of a limit that is raised there.
const lookAgainAfter = 250 * time.Millisecond

// opensIn returns how long a claimer should wait if there is no room.
func (l leeway) opensIn() time.Duration {
	switch {
	case l.isThrottled():
		return min(l.ThrottledUntil.Sub(l.now), lookAgainAfter)
	case l.isFull():
		return lookAgainAfter
	}
	return min(l.rate.timeFor(l.Bucket.Level+1-float64(l.burst)), lookAgainAfter)
}

// reason says why there is no room, and is "" if there is some. Its subject is whose leeway it is.
func (l leeway) reason(subject string) string {
	switch {
	case l.isThrottled():
		return fmt.Sprintf("%s is throttled until %s", subject, l.ThrottledUntil.UTC().Format(time.RFC3339))
	case l.isFull():
		return fmt.Sprintf("%s is at its limit of %d at once", subject, l.concurrency)
	case l.room() == 0:
		return fmt.Sprintf("%s is at its rate of %v", subject, l.rate)
	}
	return ""
}

// after returns the bucket once so many more have started.
func (l leeway) after(starts int) bucket {
	return bucket{Level: l.Bucket.Level + float64(starts), At: l.Bucket.At}
}

// A quota is what a queue's limits and throttles allow at one instant. It is binding only if it
// was read in a transaction that has written the queue's document.
type quota struct {
	s      *Store
	policy queuePolicy
	// now is by the clock that throttles are set by.
	now   time.Time
	queue leeway
	// groups has those that were asked about.
	groups map[string]leeway
	// groupClaims is read only if groups have a limit on concurrency.
	groupClaims map[string]int
}

func (s *Store) quotaAt(ctx context.Context, policy queuePolicy, now time.Time) (_ *quota, err error) {
	q := &quota{s: s, policy: policy, now: now, groups: map[string]leeway{}}
	claims := 0
	switch limits := policy.Limits; {
	case limits.GroupConcurrency > 0:
		q.groupClaims, claims, err = s.countClaimsByGroup(ctx, policy.Queue)
	case limits.Concurrency > 0:
		claims, err = s.countClaims(ctx, policy.Queue)
	}
	q.queue = q.leewayOf(policy.Limits.onQueue(), policy.Usage, claims)
	return q, err
}

// currentQuota reads a queue's quota outside any transaction.
func (s *Store) currentQuota(ctx context.Context, queue string) (*quota, error) {
	policy, err := s.policyOf(ctx, queue, options.FindOne().SetProjection(policyAt("$$NOW")))
	if err != nil {
		return nil, err
	}
	now, err := s.db.Now(ctx)
	if err != nil {
		return nil, err
	}
	return s.quotaAt(ctx, policy, now)
}

func (s *Store) countClaims(ctx context.Context, queue string) (int, error) {
	ctx, done := s.db.WithDeadline(ctx)
	defer done()
	n, err := s.db.Signals.CountDocuments(ctx, bson.M{"phase": Processing, "queue": queue}, options.Count().SetHint(schema.ByPhase))
	return int(n), err
}

func (s *Store) countClaimsByGroup(ctx context.Context, queue string) (byGroup map[string]int, total int, err error) {
	type row struct {
		Group  string `bson:"_id"`
		Claims int    `bson:"claims"`
	}
	rows, err := db.Aggregate[row](ctx, s.db, s.db.Signals, options.Aggregate().SetHint(schema.ByPhase).SetBatchSize(math.MaxInt32),
		bson.M{"$match": bson.M{"phase": Processing, "queue": queue}},
		bson.M{"$group": bson.M{"_id": expr.If(expr.IsA("$group", "string"), "$group", ""), "claims": bson.M{"$sum": 1}}})
	byGroup = make(map[string]int, len(rows))
	for _, r := range rows {
		byGroup[r.Group], total = r.Claims, total+r.Claims
	}
	return byGroup, total, err
}

// Learn implements [dispatch.GroupRoom].
func (q *quota) Learn(ctx context.Context, groups []string) (err error) {
	const perCommand = 5000
	unknown := slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(groups))), func(group string) bool {
		_, known := q.groups[group]
		return known || group == ""
	})
	for some := range slices.Chunk(unknown, perCommand) {
		var usages map[string]usage
		if !q.policy.Limits.GroupRate.IsZero() || q.policy.GroupsThrottledUntil.After(q.now) {
			usages, err = q.s.usageOfGroups(ctx, q.policy.Queue, some)
		}
		if err != nil {
			return err
		}
		for _, group := range some {
			q.groups[group] = q.leewayOf(q.policy.Limits.onGroups(), usages[group], q.groupClaims[group])
		}
	}
	return nil
}

// Room implements [dispatch.GroupRoom].
func (q *quota) Room(group string) int { return q.groups[group].room() }

// Full implements [dispatch.GroupRoom].
func (q *quota) Full() (groups []string) {
	for name, group := range q.groups {
		if group.room() == 0 {
			groups = append(groups, name)
		}
	}
	return groups
}

// admit returns those of candidates that may all start, in order.
func (q *quota) admit(ctx context.Context, candidates []dispatch.Candidate) (admitted []dispatch.Candidate, _ error) {
	if err := q.Learn(ctx, seq.Map(candidates, func(c dispatch.Candidate) string { return c.Group })); err != nil {
		return nil, err
	}
	seats := map[string]int{}
	for _, c := range candidates {
		if len(admitted) < q.queue.room() && seats[c.Group] < q.Room(c.Group) {
			seats[c.Group]++
			admitted = append(admitted, c)
		}
	}
	return admitted, nil
}

// opensIn returns how long to wait after a look that found nothing to claim, or false if no limit was in the way.
func (q *quota) opensIn() (wait time.Duration, heldBack bool) {
	if q.queue.room() == 0 {
		return q.queue.opensIn(), true
	}
	wait = lookAgainAfter
	for _, group := range q.groups {
		if group.room() == 0 {
			wait, heldBack = min(wait, group.opensIn()), true
		}
	}
	return wait, heldBack
}
