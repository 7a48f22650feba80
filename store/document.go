package store

import (
	"context"
	"errors"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// A document is a stored signal: what users see, and the store's bookkeeping.
// Five more fields are written but never decoded: expireAt, for the TTL index, or
// keptUntil in its place; reclaimAfterMs, the window that the claim relies on; reclaimedAt; and beat.
type document struct {
	Signal `bson:",inline"`

	// Lane is the second part of the shard key.
	Lane int `bson:"lane"`
	// HoldsFingerprint puts the signal in the unique index of fingerprints.
	HoldsFingerprint bool `bson:"holds,omitempty"`
	// Successor marks a signal that has yet to take the fingerprint from its predecessor.
	Successor bool `bson:"successor,omitempty"`
	// Newest marks a signal with repeat rules, until a request asks for its successor.
	Newest bool `bson:"newest,omitempty"`
	// PassedOver says which write last met the signal without counting in it, and why.
	PassedOver string `bson:"passedOver,omitempty"`
	// Spun says that a spin has begun at some time, even if Attempt is back at 0.
	Spun bool `bson:"spun,omitempty"`
	// Parked takes the signal out of the claim index while its target is busy.
	Parked bool `bson:"parked"`
	// Token belongs to the current claim, or to the one that completed the signal.
	Token string `bson:"token,omitempty"`
	// Receipts has the last endings other than a completion. They let a worker repeat an ending.
	Receipts []receipt `bson:"receipts,omitempty"`

	// Conditions is a hash of its dependencies and AfterFailure, which a duplicate must share.
	Conditions string `bson:"conditions,omitempty"`
	// Unsettled says that its dependents may not know how it stands, or that it is due to be brought back.
	Unsettled bool `bson:"unsettled,omitempty"`

	// Journal leads to the checkpoint and the steps.
	Journal journal `bson:"journal,omitempty"`
	// Tickets marks the last writes of a [Batch] that created the signal or were counted in it.
	Tickets []string `bson:"tickets,omitempty"`

	// Unaudited has the actions on it that the audit trail may not have yet.
	Unaudited []auditNote `bson:"unaudited,omitempty"`
	// Deleted marks what is left of a signal that an operator has deleted.
	Deleted bool `bson:"deleted,omitempty"`

	// rawID finds a damaged document, whose address may be unreadable.
	rawID bson.RawValue
}

type receipt struct {
	Token   string  `bson:"token"`
	Outcome Outcome `bson:"outcome"`
	// Phase is what the signal became.
	Phase Phase `bson:"phase"`
	// Stamp identifies the write.
	Stamp int64 `bson:"stamp,omitempty"`
}

func (d *document) address() db.Address { return db.Address{ID: d.ID, Queue: d.Queue, Lane: d.Lane} }

// locate is address for a signal that was read without its lane.
func (s *Signal) locate() db.Address {
	return db.Address{ID: s.ID, Queue: s.Queue, Lane: schema.LaneOf(s.Target, s.Fingerprint, s.ID)}
}

// size is about that of the stored document, if d was read whole.
func (d *document) size() int { return len(d.Payload) + len(d.Log) }

// begun reports whether any spin of d has begun.
func (d *document) begun() bool { return d.Attempt > 0 || d.Spun }

// hasBegun is the pipeline form of begun.
func hasBegun() bson.M { return expr.Or(bson.M{"$gt": bson.A{"$attempt", 0}}, "$spun") }

// ended reports whether s has ended, and awaits no review.
func (s *Signal) ended() bool { return s.Phase.Terminal() && !s.RequiresManualReview }

// isTerminal is the pipeline form of [Phase.Terminal].
func isTerminal() bson.M { return inPhase(Completed, Failed, Timeout, Cancelled) }

// hasEnded is the pipeline form of ended.
func hasEnded() bson.M { return expr.And(isTerminal(), expr.Not("$requiresManualReview")) }

func inPhase(phases ...Phase) bson.M { return bson.M{"$in": bson.A{"$phase", phases}} }

// where matches d, damaged or not, if it also meets conditions.
func (d *document) where(conditions bson.M) bson.M {
	if d.Damage != "" {
		return expr.Merge(bson.M{"_id": d.rawID}, conditions)
	}
	return d.address().Where(conditions)
}

// load reads the signal with this id.
func (s *Store) load(ctx context.Context, id string) (*document, error) {
	return s.loadOne(ctx, undeleted(bson.M{"_id": id}))
}

func (s *Store) loadOne(ctx context.Context, filter bson.M) (*document, error) {
	ctx, done := s.db.WithDeadline(ctx)
	defer done()
	raw, err := s.db.Signals.FindOne(ctx, filter).Raw()
	if errors.Is(err, mongo.ErrNoDocuments) {
		return nil, ErrNotFound
	}
	if err != nil {
		return nil, err
	}
	return decode(raw), nil
}

// loadAll reads the signals that filter matches through index.
func (s *Store) loadAll(ctx context.Context, index string, filter bson.M, opts *options.FindOptionsBuilder) ([]*document, error) {
	raws, err := s.db.ReadAll(ctx, index, filter, opts)
	return seq.Map(raws, decode), err
}

// bulkyFields are of no use to a read that only decides what becomes of a signal.
var bulkyFields = schema.Omit("payload", "output", "log")

func withoutPayload() *options.FindOptionsBuilder { return options.Find().SetProjection(bulkyFields) }

// withOnly reads these fields, and those that every sound document has.
func withOnly(fields ...string) *options.FindOptionsBuilder {
	return db.Project(append(fields, "queue", "lane", "phase", "runAt", "fence", "attempt", "maxAttempts")...)
}

// forListing leaves out the large things that spins have stored.
func forListing() *options.FindOptionsBuilder {
	return options.Find().SetProjection(schema.Omit("output", "log"))
}
