package store

import (
	"cmp"
	"regexp"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/defaults"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// A Filter selects the signals that meet all of its fields that are set.
type Filter struct {
	// IDs selects these signals only.
	IDs []string
	// Queue selects the signals of one queue.
	Queue string
	// Scope leaves out the signals of other queues. It is no condition for [Filter.IsZero].
	Scope Scope
	// Phases selects signals in any of these phases.
	Phases []Phase
	// Kind is compared whole.
	Kind string
	// Labels selects signals that have all of these.
	Labels Labels
	// Fingerprint is compared whole.
	Fingerprint string
	// Target is compared whole.
	Target string
	// Group is compared whole.
	Group string
	// Schedule selects the signals that this schedule made.
	Schedule string
	// Worker selects the signals that this worker has claimed, now or earlier. With
	// Reclaimed, it selects those whose claim it lost.
	Worker string
	// Since selects signals created then or later.
	Since time.Time
	// Error selects signals with this text, in any letter case, in any error of their history.
	Error string
	// LastError is Error for only the newest entry of the history.
	LastError string
	// Payload selects signals with this text, in any letter case, in their payload: as
	// it was sent, or in one of its strings once JSON's escapes are undone.
	Payload string
	// Text selects what Payload or LastError would, and signals with it in their
	// kind, target, fingerprint, group, idempotency key or a label's value.
	Text string
	// Reclaimed selects signals with a reclaim in their history.
	Reclaimed bool
	// Review selects signals that await an operator's decision.
	Review bool
	// AwaitingApproval selects signals that wait for [ActionApprove].
	AwaitingApproval bool
	// StrandedSince selects signals that a reclaim, then or later, has left Timeout or
	// Blocked. They will not run again without an operator.
	StrandedSince time.Time
}

// IsZero reports whether f sets no condition, and so selects every signal.
func (f Filter) IsZero() bool {
	f.Scope = nil
	return len(f.query()) == 0 && !f.Scans()
}

// Scans reports whether f looks for text that no index has. Every signal which its
// other fields select must then be read, so [Store.List] stops after a while.
func (f Filter) Scans() bool { return f.Payload != "" || f.LastError != "" || f.Text != "" }

func (f Filter) queues() Scope { return f.Scope.only(f.Queue) }

var strandedPhases = []Phase{Timeout, Blocked}

// withImpliedPhases fills in Phases where another field implies them, so that an index can serve.
func (f Filter) withImpliedPhases() Filter {
	switch {
	case len(f.Phases) > 0:
	case f.AwaitingApproval:
		f.Phases = []Phase{Waiting}
	case !f.StrandedSince.IsZero():
		f.Phases = strandedPhases
	}
	return f
}

// strandedSince is the pipeline test of [Filter.StrandedSince].
func strandedSince(since time.Time) bson.M {
	return bson.M{"$let": bson.M{"vars": bson.M{"last": bson.M{"$last": expr.ListAt("$history")}}, "in": bson.M{"$and": bson.A{
		bson.M{"$in": bson.A{"$phase", strandedPhases}},
		bson.M{"$eq": bson.A{"$$last.outcome", OutcomeReclaimed}},
		bson.M{"$gte": bson.A{"$$last.at", since}},
	}}}}
}

// Validate returns an [*InvalidError] if no signal could ever match f.
func (f Filter) Validate() error {
	for _, phase := range f.Phases {
		if !slices.Contains(Phases(), phase) {
			return invalid("phase", "must be one of %v, not %.40q", Phases(), phase)
		}
	}
	return cmp.Or(
		checkQueue(cmp.Or(f.Queue, defaults.Queue)),
		checkName("fingerprint", f.Fingerprint),
		checkName("kind", f.Kind),
		f.Labels.check(),
		checkName("target", f.Target),
		checkName("group", f.Group),
		checkName("schedule", f.Schedule),
		checkName("worker", f.Worker),
		checkName("error", f.Error),
		checkName("lastError", f.LastError),
		checkName("payload", f.Payload),
		checkName("text", f.Text),
		checkTime("since", f.Since),
		checkTime("stranded", f.StrandedSince),
	)
}

// idLead is more than an id's time can differ from its signal's createdAt.
const idLead = time.Minute

// query has all of f's conditions but those of [Filter.Scans].
func (f Filter) query() bson.M {
	query, id, attempt := f.queues().at("queue"), bson.M{}, bson.M{}
	for field, value := range map[string]string{
		"kind": f.Kind, "fingerprint": f.Fingerprint, "target": f.Target, "group": f.Group, "schedule": f.Schedule,
	} {
		if value != "" {
			query[field] = value
		}
	}
	if len(f.Phases) > 0 {
		query["phase"] = expr.In(f.Phases)
	}
	if f.Review {
		query["requiresManualReview"] = true
	}
	if f.AwaitingApproval {
		query["waitingFor"] = ForApproval
	}
	if len(f.IDs) > 0 {
		id["$in"] = f.IDs
	}
	if !f.Since.IsZero() {
		query["createdAt"], id["$gte"] = bson.M{"$gte": f.Since}, db.FirstIDAt(f.Since.Add(-idLead))
	}
	if f.Reclaimed {
		attempt["outcome"] = OutcomeReclaimed
	}
	if f.Error != "" {
		query["history.error"] = bson.Regex{Pattern: regexp.QuoteMeta(f.Error), Options: "i"}
	}
	if f.Worker != "" && f.Reclaimed {
		attempt["worker"] = f.Worker
	} else if f.Worker != "" {
		query["$or"] = []bson.M{{"claimedBy": f.Worker}, {"history.worker": f.Worker}}
	}
	if f.Reclaimed {
		query["history"] = bson.M{"$exists": true, "$elemMatch": attempt}
	} else if f.Error != "" {
		query["history"] = bson.M{"$exists": true}
	}
	var tests []bson.M
	if !f.StrandedSince.IsZero() {
		tests = append(tests, strandedSince(f.StrandedSince))
	}
	if len(f.Labels) > 0 { // as an expression, so that the plan alone chooses the label to look up
		tests = append(tests, bson.M{"$setIsSubset": bson.A{expr.Literal(f.Labels), expr.ListAt("$labels")}})
	}
	if len(tests) > 0 {
		query["$expr"] = bson.M{"$and": tests}
	}
	if len(id) > 0 {
		query["_id"] = id
	}
	return query
}
