package store

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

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

// errStopped aborts the transaction of a batch with refs, one of whose results has a refusal.
var errStopped = errors.New("a request was refused")

// submitWhole fills in every result, or leaves only refusals. With tries, it first looks whether an earlier call has done so.
func (s *Store) submitWhole(ctx context.Context, all burst, tries *wholeTries) error {
	var w *whole
	err := s.outlastRivals(ctx, func() (err error) {
		all.refuse(nil)
		if found, err := tries.recall(ctx, s, all); found || err != nil {
			return err
		}
		w, err = s.newWhole(ctx, all)
		switch {
		case err != nil:
			return err
		case w.hasRefusal() && (tries == nil || w.stopsAtRefusal):
			return errStopped
		case db.Joined(ctx):
			return w.write(ctx)
		}
		ctx, cancel := context.WithTimeout(ctx, wholeLasts)
		defer cancel()
		return s.db.InCallersTransaction(ctx, 0, func(ctx context.Context) error {
			ctx, _ = db.Join(ctx)
			if err := w.write(ctx); err != nil {
				return err
			}
			return tries.record(ctx, s, all)
		})
	})
	switch {
	case errors.Is(err, errStopped):
		all.keepRefusals()
		return nil
	case err != nil:
		all.refuse(nil)
		return err
	}
	s.afterWhole(ctx, w)
	return nil
}

// afterWhole follows the commit of w, which may be nil.
func (s *Store) afterWhole(ctx context.Context, w *whole) {
	if w == nil {
		return
	}
	for queue := range seq.GroupBy(w.fresh, func(o occurrence) string { return o.Queue }) {
		s.dispatch.Notify(queue) // a claimer that was woken inside the transaction saw nothing
	}
	s.settleSoon(ctx, w.failed)
}

// wholeTries lets a [Batch] learn which of its tries has committed, if any. Each stores the same
// key, so only one can. A nil *wholeTries does nothing.
type wholeTries struct {
	id      string
	results [][]Result
}

// keyID is unlike that of any request or tick.
func (t *wholeTries) keyID() string { return "//" + t.id }

// record must be the last write of the transaction.
func (t *wholeTries) record(ctx context.Context, s *Store, all burst) error {
	if t == nil {
		return nil
	}
	try := strconv.Itoa(len(t.results))
	t.results = append(t.results, seq.Map(all, func(o occurrence) Result { return *o.result }))
	ctx, done := s.db.WithDeadline(ctx)
	defer done()
	_, err := s.db.Collection(schema.IdempotencyKeys).InsertOne(ctx, keyRecord{ID: t.keyID(), CheckAt: s.db.At(time.Now()).Add(defaults.KeyLasts), Digest: try})
	if db.RefusedByIndex(err) {
		return db.Transient(err)
	}
	return err
}

// recall fills in the results of the try that has committed.
func (t *wholeTries) recall(ctx context.Context, s *Store, all burst) (found bool, err error) {
	if t == nil || len(t.results) == 0 {
		return false, nil
	}
	// In a transaction, the read waits for a commit that is under way across shards.
	var records []keyRecord
	err = s.db.Atomically(ctx, func(ctx context.Context) (err error) {
		records, err = db.Find[keyRecord](ctx, s.db, s.db.Collection(schema.IdempotencyKeys), bson.M{"_id": t.keyID()})
		return err
	})
	if err != nil || len(records) == 0 {
		return false, err
	}
	try, err := strconv.Atoi(records[0].Digest)
	if err != nil {
		return false, err
	}
	for i, o := range all {
		*o.result = t.results[try][i]
	}
	return true, nil
}
