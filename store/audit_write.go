package store

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// No change is stored without its record. The write that changes a signal or a queue also leaves a note in
// that document. The note is then copied to the audit trail, and only after that removed. Its entry's id comes
// from the note, so copying it twice makes one entry. The sweep copies what a crash has left.
//
// A schedule has transactions, and may be removed, so its entry is stored together with the change.

// An auditNote is an entry of the audit trail, without what its document says.
type auditNote struct {
	// ID sorts by time. The signals of one batch share it.
	ID       string    `bson:"id"`
	At       time.Time `bson:"at"`
	Action   Action    `bson:"action"`
	Actor    string    `bson:"actor"`
	Reason   string    `bson:"reason,omitempty"`
	Phase    Phase     `bson:"phase,omitempty"`
	Detail   string    `bson:"detail,omitempty"`
	ExpireAt time.Time `bson:"expireAt"`
}

// noteIDs finds the notes of a document.
const noteIDs = "unaudited.id"

var hasNotes = bson.M{noteIDs: bson.M{"$exists": true}}

func (s *Store) noteOf(d *Decision, now time.Time) auditNote {
	return auditNote{
		ID: s.db.NewID(), At: now, Action: d.Action, Actor: d.Actor, Reason: d.Reason, Detail: d.detail(), ExpireAt: now.Add(s.cfg.AuditRetention),
	}
}

// from returns n for a signal that was in phase.
func (n auditNote) from(phase Phase) auditNote {
	n.Phase = phase
	return n
}

func (d *Decision) detail() string {
	const most = 1 << 10
	switch {
	case d.Action == ActionSetLimits:
		return d.Limits.describe()
	case d.Action == ActionSetSchedule:
		return d.Schedule.withDefaults().describeTiming()
	case d.FromStart:
		return "from the start"
	case len(d.StepsDone) > 0:
		return clipTo(fmt.Sprintf("with the steps %q done", d.StepsDone), most)
	}
	return ""
}

// A storedEntry is a document of the audit trail.
type storedEntry struct {
	AuditEntry `bson:",inline"`
	ExpireAt   time.Time `bson:"expireAt"`
}

// about completes n with the names of what it changed.
func (n auditNote) about(e AuditEntry) storedEntry {
	e.ID = n.ID + "/" + cmp.Or(e.Signal, e.Schedule, e.Queue)
	e.At, e.Action, e.Actor, e.Reason, e.Phase, e.Detail = n.At, n.Action, n.Actor, n.Reason, n.Phase, n.Detail
	return storedEntry{e, n.ExpireAt}
}

// addToAudit stores those of entries that are not there yet.
func (s *Store) addToAudit(ctx context.Context, entries ...storedEntry) error {
	if len(entries) == 0 { // only damage does that
		return nil
	}
	ctx, done := s.db.WithDeadline(ctx)
	defer done()
	_, err := s.db.Collection(schema.Audit).InsertMany(ctx, entries, options.InsertMany().SetOrdered(false))
	if db.RefusedByIndex(err) && !db.Joined(ctx) {
		return nil
	}
	return err
}

// removing is the update that takes notes out of their documents.
func removing(notes []auditNote) bson.M {
	ids := slices.Compact(slices.Sorted(slices.Values(seq.Map(notes, func(n auditNote) string { return n.ID }))))
	return bson.M{"$pull": bson.M{"unaudited": bson.M{"id": expr.In(ids)}}}
}

// auditSignals copies the notes of signals, which a majority must have, and finishes the deletion of those that
// are deleted. It leaves the notes of a locked signal for a later call to remove.
func (s *Store) auditSignals(ctx context.Context, signals []*document) error {
	var notes []auditNote
	var entries []storedEntry
	for _, d := range signals {
		notes = append(notes, d.Unaudited...)
		for _, n := range d.Unaudited {
			entries = append(entries, n.about(AuditEntry{Queue: d.Queue, Signal: d.ID, Kind: d.Kind}))
		}
	}
	isDeleted := seq.GroupBy(signals, func(d *document) bool { return d.Deleted })
	if err := s.dropJournals(ctx, isDeleted[true]); err != nil {
		return err
	}
	if err := s.addToAudit(ctx, entries...); err != nil || len(entries) == 0 {
		return err
	}
	statement := mongo.NewUpdateManyModel().SetFilter(expr.Merge(s.anyOf(signals), hasNotes)).SetUpdate(removing(notes)).SetHint(schema.ByID)
	err := s.db.WriteShared(ctx, db.Load{Signals: len(signals), Bytes: db.MaxBytes}, false, func(ctx context.Context) error {
		_, err := s.db.WriteAll(ctx, []mongo.WriteModel{statement})
		return err
	})
	if isLocked(err) || isSignalsOwn(err) {
		return nil
	}
	return err
}

// anyOf matches signals, damaged or not.
func (s *Store) anyOf(signals []*document) bson.M {
	if slices.ContainsFunc(signals, func(d *document) bool { return d.Damage != "" }) {
		return bson.M{"_id": expr.In(seq.Map(signals, (*document).storedID))}
	}
	return s.db.AnyOf(seq.Map(signals, (*document).address))
}

// A notedQueue is a queue's document, as far as the audit trail is concerned.
type notedQueue struct {
	Name      string      `bson:"_id"`
	Unaudited []auditNote `bson:"unaudited"`
}

// auditQueue copies the notes of q, which a majority must have.
func (s *Store) auditQueue(ctx context.Context, q notedQueue) error {
	if err := s.addToAudit(ctx, seq.Map(q.Unaudited, func(n auditNote) storedEntry { return n.about(AuditEntry{Queue: q.Name}) })...); err != nil {
		return err
	}
	ctx, done := s.db.WithDeadline(ctx)
	defer done()
	_, err := s.db.Collection(schema.Queues).UpdateByID(ctx, q.Name, removing(q.Unaudited))
	return err
}

// auditLeftovers copies the notes that their own action has not, for about [leftoversTake].
func (s *Store) auditLeftovers(ctx context.Context) error {
	queues, err := db.Find[notedQueue](ctx, s.db, s.db.Confirmed(schema.Queues), hasNotes, db.Project("unaudited").SetHint(schema.Unaudited))
	err = cmp.Or(err, db.ForEachParallel(queues, func(_ int, q notedQueue) error { return s.auditQueue(ctx, q) }))

	unread := &scan{query: hasNotes}
	for began := time.Now(); time.Since(began) < leftoversTake; {
		raws, readErr := db.Find[bson.Raw](ctx, s.db, s.db.Confirmed(schema.Signals), unread.unread(),
			withOnly("kind", "deleted", "unaudited").SetHint(schema.Unaudited).SetSort(newestFirst).SetLimit(movesPerBatch))
		if len(raws) == 0 {
			return cmp.Or(err, readErr)
		}
		if err = cmp.Or(s.auditSignals(ctx, seq.Map(raws, decode)), err); err != nil || len(raws) < movesPerBatch {
			break
		}
		unread.last = raws[len(raws)-1].Lookup("_id")
	}
	return err
}
