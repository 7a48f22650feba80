package store

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/defaults"
	"github.com/signal-spindle/spindle/internal/pace"
	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// An idempotency key has a collection of its own, since it must outlive its signal, and be
// unique across lanes. It is stored in one transaction with the signal that it leads to, or with
// the count in the signal that absorbed its request. So of any number of racers, one has any effect.

// A keyRecord is what a key remembers. It has nothing of the payload but a hash.
type keyRecord struct {
	ID     string `bson:"_id"`
	Signal string `bson:"signal"`
	// CheckAt is when the sweep next looks whether the signal is gone.
	CheckAt         time.Time `bson:"checkAt"`
	Digest          string    `bson:"digest"`
	OccurrenceCount int64     `bson:"occurrenceCount"`
}

func (o occurrence) hasKey() bool { return o.IdempotencyKey != "" || o.isTick() }

// isTick reports whether a schedule's tick made the request. It then has a key of its own.
func (o occurrence) isTick() bool { return !o.scheduledFor.IsZero() }

func (b burst) hasKey() bool { return slices.ContainsFunc(b, occurrence.hasKey) }

// keyID is unambiguous, since a queue's name has no slash and is never empty. A tick's
// key leaves out the queue, so that it stays the same through an edit of its schedule.
func (o occurrence) keyID() string {
	if o.isTick() {
		return fmt.Sprintf("/%s/%d", o.schedule, o.scheduledFor.Unix())
	}
	return fmt.Sprintf("%s/%x", o.Queue, sha256.Sum256([]byte(o.IdempotencyKey))) // which outlives a deleted signal
}

// digest stands for the kind and the payload, less the space between its tokens.
// A tick has none, since it is the same tick whatever its payload has become.
func (o occurrence) digest() string {
	if o.isTick() {
		return ""
	}
	text := bytes.NewBufferString(o.Kind + "\x00")
	_ = json.Compact(text, o.Payload) // it is valid
	return fmt.Sprintf("%x", sha256.Sum256(text.Bytes()))
}

// A twin is a request whose key an earlier request of its batch has. It shares the fate of that one.
type twin struct{ first, later *Result }

type twins []twin

func (t twins) answer() {
	for _, pair := range t {
		first := pair.first
		*pair.later = Result{ID: first.ID, Duplicate: first.ID != "", OccurrenceCount: first.OccurrenceCount, Refusal: first.Refusal}
	}
}

// siftByKey answers the occurrences whose key is known, and returns the others. Their keys are distinct.
func (s *Store) siftByKey(ctx context.Context, all []occurrence) (fresh []occurrence, later twins, err error) {
	if !burst(all).hasKey() {
		return all, nil, nil
	}
	for chunk := range slices.Chunk(all, insertChunk) {
		if err := s.answerResends(ctx, chunk); err != nil {
			return nil, nil, err
		}
	}
	firsts := map[string]occurrence{}
	for _, o := range all {
		switch first, seen := firsts[o.keyID()]; {
		case o.answered():
		case !o.hasKey() || !seen:
			fresh, firsts[o.keyID()] = append(fresh, o), o
		case o.digest() != first.digest():
			o.result.Refusal = ErrKeyReused
		default:
			later = append(later, twin{first.result, o.result})
		}
	}
	return fresh, later, nil
}

// answerResends fills in the result of each occurrence whose key is stored.
func (s *Store) answerResends(ctx context.Context, all []occurrence) error {
	byKey := seq.GroupBy(slices.DeleteFunc(slices.Clone(all), func(o occurrence) bool { return !o.hasKey() }), occurrence.keyID)
	if len(byKey) == 0 {
		return nil
	}
	records, err := db.Find[keyRecord](ctx, s.db, s.db.Confirmed(schema.IdempotencyKeys), bson.M{"_id": expr.In(slices.Collect(maps.Keys(byKey)))})
	for _, record := range records {
		for _, o := range byKey[record.ID] {
			*o.result = Result{ID: record.Signal, Duplicate: record.Signal != o.ticket.id, OccurrenceCount: record.OccurrenceCount}
			if o.digest() != record.Digest {
				*o.result = Result{Refusal: ErrKeyReused}
			}
		}
	}
	return err
}

// storeKeyed is storeBursts for bursts of which some have keys. It tries each once. Its error
// is [db.Aborted] only if those that it has left unanswered are sure not to be stored.
func (s *Store) storeKeyed(ctx context.Context, bursts []burst) error {
	if db.Joined(ctx) {
		return s.storeWithKeys(ctx, bursts)
	}
	// A transaction that met a stored signal could starve if it also waited for another. So
	// each fingerprint gets its own, and only signals that are sure to be new share one.
	var keyless, shared, alone []burst
	for _, b := range bursts {
		switch {
		case !b.hasKey():
			keyless = append(keyless, b)
		case b[0].Fingerprint == "":
			shared = append(shared, b)
		default:
			alone = append(alone, b)
		}
	}
	var lostRace atomic.Pointer[error]
	commit := func(bursts ...burst) error {
		err := s.commitWithKeys(ctx, bursts)
		if db.Aborted(err) {
			lostRace.Store(&err)
			return nil
		}
		return err
	}
	err := commit(shared...)
	if lostRace.Load() != nil && len(shared) > 1 { // the race for one key must not hold the others back
		lostRace.Store(nil)
		alone = append(alone, shared...)
	}
	if err == nil {
		err = s.storeBursts(ctx, keyless)
	}
	if err == nil {
		err = db.ForEachParallel(alone, func(_ int, b burst) error { return commit(b) })
	}
	if lost := lostRace.Load(); err == nil && lost != nil {
		return *lost
	}
	return err
}

// outlastRivals repeats try for as long as it only loses races for keys. Once the
// winner has committed, the next try finds its key.
func (s *Store) outlastRivals(ctx context.Context, try func() error) error {
	err := try()
	if !db.Aborted(err) || db.Joined(ctx) {
		return err
	}
	waiting, done := s.db.WithDeadline(ctx) // which also ends a rival's transaction if that was abandoned
	defer done()
	for failures := 1; db.Aborted(err) && pace.Sleep(waiting, db.ConflictWait(failures)); failures++ {
		err = try()
	}
	return err
}

// commitWithKeys tries one transaction. It leaves results only if that is known to have committed.
func (s *Store) commitWithKeys(ctx context.Context, bursts []burst) error {
	if len(bursts) == 0 {
		return nil
	}
	err := s.db.Atomically(ctx, func(ctx context.Context) error { return s.storeWithKeys(ctx, bursts) })
	for _, b := range bursts {
		if err == nil {
			s.dispatch.Notify(b[0].Queue) // a claimer that was woken inside the transaction saw nothing
			continue
		}
		for _, o := range b {
			*o.result = Result{}
		}
	}
	return err
}

// storeWithKeys must run in a transaction. A key that is taken aborts that as transient, so the next one finds the key.
func (s *Store) storeWithKeys(ctx context.Context, bursts []burst) error {
	err := s.storeBursts(ctx, bursts)
	if err == nil {
		err = s.insertKeys(ctx, slices.Concat(bursts...))
	}
	if db.RefusedByIndex(err) {
		return db.Transient(err)
	}
	return err
}

func (s *Store) insertKeys(ctx context.Context, stored []occurrence) error {
	var records []keyRecord
	checkAt := s.db.At(time.Now()).Add(defaults.KeyLasts)
	for _, o := range stored {
		if o.hasKey() && o.result.Refusal == nil {
			records = append(records, keyRecord{o.keyID(), o.result.ID, checkAt, o.digest(), o.result.OccurrenceCount})
		}
	}
	if len(records) == 0 {
		return nil
	}
	ctx, done := s.db.WithDeadline(ctx)
	defer done()
	_, err := s.db.Collection(schema.IdempotencyKeys).InsertMany(ctx, records)
	return err
}
