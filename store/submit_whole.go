package store

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/oklog/ulid/v2"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/defaults"
	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store/internal/db"
)

// The limits of a batch that one transaction stores: one with a Ref or an After, or a claim's follow-ups.
const (
	MaxWholeRequests = 25_000
	// MaxWholeDependencies bounds the entries of all their Afters together.
	MaxWholeDependencies = 50_000
	// MaxWholeBytes bounds their payloads together.
	MaxWholeBytes = 32 << 20
)

// wholeLasts is the server's default limit on a transaction.
const wholeLasts = time.Minute

func (o occurrence) hasRef() bool { return o.Ref != "" }

// isLinked reports whether b must be stored by one transaction.
func (b burst) isLinked() bool {
	return slices.ContainsFunc(b, func(o occurrence) bool { return o.hasRef() || len(o.After) > 0 })
}

// A wholeCheck finds what is wrong with a batch as a whole, without the database.
type wholeCheck struct {
	requests, dependencies, bytes int
	// refs has those given so far, and ids the other names that an After has had.
	refs, ids map[string]bool
}

func checkWhole(reqs []Request) error { return new(wholeCheck).add(reqs) }

func (c *wholeCheck) add(reqs []Request) error {
	if c.refs == nil {
		c.refs, c.ids = map[string]bool{}, map[string]bool{}
	}
	for i, req := range reqs {
		for _, name := range req.After {
			c.ids[name] = !c.refs[name]
			if _, err := ulid.ParseStrict(name); err != nil && c.ids[name] && !slices.ContainsFunc(reqs[i:], func(r Request) bool { return r.Ref == name }) {
				return &RequestError{i, unknownName(name)}
			}
		}
		switch {
		case c.refs[req.Ref]:
			return &RequestError{i, invalid("ref", "%.60q is already that of an earlier request", req.Ref)}
		case c.ids[req.Ref]:
			return &RequestError{i, invalid("ref", "%.60q comes too late: after can name only an earlier request", req.Ref)}
		case req.Ref != "":
			c.refs[req.Ref] = true
		}
		c.requests, c.dependencies, c.bytes = c.requests+1, c.dependencies+len(req.After), c.bytes+len(req.Payload)
	}
	switch {
	case c.requests > MaxWholeRequests:
		return tooLarge("it has %d requests, and the limit is %d", c.requests, MaxWholeRequests)
	case c.dependencies > MaxWholeDependencies:
		return tooLarge("it has %d dependencies, and the limit is %d", c.dependencies, MaxWholeDependencies)
	case c.bytes > MaxWholeBytes:
		return tooLarge("its payloads have %d bytes, and the limit is %d MiB", c.bytes, MaxWholeBytes>>20)
	}
	return nil
}

func tooLarge(format string, args ...any) error {
	return invalid("the batch", "is too large to store whole: "+format, args...)
}

// A wholeSubmission is a batch to store whole, and what its tries have learned.
type wholeSubmission struct {
	all burst
	// tries is set for a [Batch].
	tries *wholeTries
	// claim is set for follow-ups, and is completed in the same transaction.
	claim *Claim

	// contended has the fingerprints that a try has lost a race for.
	contended []identity
	// cautious says that an index has refused an insert, so that each fingerprint must be offered by itself.
	cautious bool
}

func (sub *wholeSubmission) stopsAtRefusal() bool {
	return sub.claim != nil || slices.ContainsFunc(sub.all, occurrence.hasRef)
}

var (
	// errStopped aborts a transaction because one of its results has a refusal.
	errStopped = errors.New("a request was refused")
	// errNotCompleted aborts one because the completion matched nothing.
	errNotCompleted = errors.New("the claim's signal has changed")
)

// submitWhole fills in every result, or leaves only refusals.
func (s *Store) submitWhole(ctx context.Context, sub *wholeSubmission) error {
	var w *whole
	err := s.outlastRivals(ctx, func() (err error) {
		w, err = s.tryWhole(ctx, sub)
		return err
	})
	switch {
	case errors.Is(err, errStopped):
		sub.all.keepRefusals()
		return nil
	case err != nil:
		sub.all.refuse(nil)
		return err
	case w == nil:
	case !db.Joined(ctx):
		w.afterCommit(ctx)
	case sub.claim != nil:
		sub.claim.followUps.uncommitted.Store(w)
	}
	return nil
}

// tryWhole returns nil if it finds that an earlier call has stored the batch.
func (s *Store) tryWhole(ctx context.Context, sub *wholeSubmission) (*whole, error) {
	sub.all.refuse(nil)
	if found, err := sub.tries.recall(ctx, s, sub.all); found || err != nil {
		return nil, err
	}
	w, err := s.newWhole(ctx, sub)
	if err != nil {
		return nil, err
	}
	// As for any batch, a key that was taken before the call stops SubmitBatch, but not a Batch.
	if slices.ContainsFunc(sub.all, func(o occurrence) bool { return o.result.Refusal != nil }) && (sub.tries == nil || sub.stopsAtRefusal()) {
		return nil, errStopped
	}
	if db.Joined(ctx) {
		sub.cautious = true // a refused insert would abort the caller's transaction, whose next try would know nothing of it
		return w, w.write(ctx)
	}
	// The claim's own signal is adopted after its completion, which would otherwise no longer match.
	early := slices.DeleteFunc(w.unadopted(), func(id string) bool { return sub.claim != nil && id == sub.claim.at.ID })
	if err := w.adopt(ctx, early); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, wholeLasts)
	defer cancel()
	return w, s.db.InCallersTransaction(ctx, 0, func(ctx context.Context) error {
		ctx, _ = db.Join(ctx)
		return w.write(ctx)
	})
}

func (w *whole) afterCommit(ctx context.Context) {
	for queue := range seq.GroupBy(w.fresh, func(o occurrence) string { return o.Queue }) {
		w.dispatch.Notify(queue) // a claimer that was woken inside the transaction saw nothing
	}
	if err := w.catchUp(ctx); err != nil {
		w.cfg.Logger.Debug().Err(err).Msg("cannot look whether a new signal's dependencies have ended; the distributor will")
	}
}

// wholeTries lets a [Batch] learn which of its tries has committed, if any. Each stores the same
// key, so only one can. A nil *wholeTries does nothing.
type wholeTries struct {
	id      string
	results [][]Result
}

// keyID is unlike that of any request or tick.
func (t *wholeTries) keyID() string {
	if t == nil {
		return ""
	}
	return "//" + t.id
}

// A wholeReceipt is stored among the keys, and goes as they do.
type wholeReceipt struct {
	ID      string    `bson:"_id"`
	CheckAt time.Time `bson:"checkAt"`
	// Try is an index of [wholeTries.results].
	Try int `bson:"try"`
}

// record must be the last write of the transaction.
func (t *wholeTries) record(ctx context.Context, s *Store, all burst) error {
	if t == nil {
		return nil
	}
	receipt := wholeReceipt{t.keyID(), s.db.At(time.Now()).Add(defaults.KeyLasts), len(t.results)}
	t.results = append(t.results, seq.Map(all, func(o occurrence) Result { return *o.result }))
	ctx, done := s.db.WithDeadline(ctx)
	defer done()
	_, err := s.db.Collection(schema.IdempotencyKeys).InsertOne(ctx, receipt)
	return err
}

// recall fills in the results of the try that has committed.
func (t *wholeTries) recall(ctx context.Context, s *Store, all burst) (found bool, err error) {
	if t == nil || len(t.results) == 0 {
		return false, nil
	}
	// In a transaction, the read waits for a commit that is under way across shards.
	var records []wholeReceipt
	err = s.db.Atomically(ctx, func(ctx context.Context) (err error) {
		records, err = db.Find[wholeReceipt](ctx, s.db, s.db.Collection(schema.IdempotencyKeys), bson.M{"_id": t.keyID()})
		return err
	})
	if err != nil || len(records) == 0 {
		return false, err
	}
	for i, o := range all {
		*o.result = t.results[records[0].Try][i]
	}
	return true, nil
}
