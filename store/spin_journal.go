package store

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// A signal's checkpoint and finished steps are entries in a collection of their own, since
// every heartbeat and listing would pay for them if they were in its document.
//
// That needs no transaction. An entry is stored first and never changes, and counts for nothing
// until the signal's document leads to it. The write that makes it so is under the claim's
// token, so a former owner can only leave an entry that nothing leads to.

// A journal is the part of a signal's document that leads to its entries.
type journal struct {
	// Stamp is new after each write, and is a condition of the next. So a write that
	// was given up, and lands late, cannot undo a later one.
	Stamp string `bson:"stamp"`
	// Checkpoint and LastStep are ids of entries.
	Checkpoint string `bson:"checkpoint,omitempty"`
	LastStep   string `bson:"lastStep,omitempty"`
	// HasOnce says that one of the finished steps is a once step.
	HasOnce bool `bson:"hasOnce,omitempty"`
}

// IsZero keeps the journal out of a document that has none.
func (j journal) IsZero() bool { return j == journal{} }

// unchanged matches a signal whose journal has not been written since j was read.
func (j journal) unchanged() bson.M { return bson.M{"journal.stamp": expr.StringOrMissing(j.Stamp)} }

// An entry is a checkpoint, or a finished step.
type entry struct {
	// ID begins with Signal, so one range of ids has all of a signal's entries.
	ID     string `bson:"_id"`
	Signal string `bson:"signal"`
	// CheckAt is when the sweep next looks whether the signal is gone.
	CheckAt time.Time `bson:"checkAt"`

	Checkpoint json.RawMessage `bson:"checkpoint,omitempty"`
	Step       *Step           `bson:"step,omitempty"`
	// Previous is the id of the step that finished before this one.
	Previous string `bson:"previous,omitempty"`
}

func entriesOf(signalID string) bson.M {
	const afterSlash = "0"
	return bson.M{"_id": bson.M{"$gt": signalID + "/", "$lt": signalID + afterSlash}}
}

// addEntry stores e for a signal, and returns the journal that would lead to it.
func (s *Store) addEntry(ctx context.Context, signalID string, j journal, e entry) (journal, error) {
	e.ID, e.Signal, e.CheckAt = signalID+"/"+rand.Text(), signalID, s.db.At(time.Now()).Add(recheckAfter)
	if e.Step != nil {
		e.Previous, j.LastStep, j.HasOnce = j.LastStep, e.ID, j.HasOnce || e.Step.Once
	} else {
		j.Checkpoint = e.ID
	}
	ctx, done := s.db.WithDeadline(ctx)
	defer done()
	_, err := s.db.Collection(schema.Journal).InsertOne(ctx, e)
	return j, err
}

// dropCheckpoint deletes that of a journal which does not count, unless kept has the same. If that fails, it goes with its signal.
func (s *Store) dropCheckpoint(void, kept journal) {
	if void.Checkpoint == "" || void.Checkpoint == kept.Checkpoint {
		return
	}
	s.db.GoBackground(func(ctx context.Context) {
		ctx, done := s.db.WithDeadline(ctx)
		defer done()
		_, _ = s.db.Collection(schema.Journal).DeleteOne(ctx, bson.M{"_id": void.Checkpoint})
	})
}

// readJournal fills in the checkpoint and the steps of d. It reports false if an entry is
// missing, as a checkpoint is once a later one has replaced it.
func (s *Store) readJournal(ctx context.Context, d *document) (whole bool, err error) {
	if d.Journal.Checkpoint == "" && d.Journal.LastStep == "" {
		return true, nil
	}
	entries, err := db.Find[entry](ctx, s.db, s.db.Collection(schema.Journal), entriesOf(d.ID))
	if _, undecodable := errors.AsType[*bson.DecodeError](err); err != nil && !undecodable {
		return false, err
	}
	byID := make(map[string]entry, len(entries))
	for _, e := range entries {
		byID[e.ID] = e
	}
	d.Checkpoint, d.Steps = byID[d.Journal.Checkpoint].Checkpoint, nil
	next := d.Journal.LastStep
	for e := byID[next]; e.Step != nil && len(d.Steps) < len(entries); e = byID[next] {
		d.Steps, next = append(d.Steps, *e.Step), e.Previous
	}
	slices.Reverse(d.Steps)
	return next == "" && (d.Journal.Checkpoint == "" || d.Checkpoint != nil), nil
}

// withJournal returns d with its checkpoint and steps, or a later reading of it if they have
// changed meanwhile. A signal that has lost an entry is damaged: a spin would repeat that work.
func (s *Store) withJournal(ctx context.Context, d *document) (*document, error) {
	for range maxRounds {
		whole, err := s.readJournal(ctx, d)
		if whole || err != nil {
			return d, err
		}
		again, err := s.load(ctx, d.ID)
		if err != nil {
			return nil, err
		}
		if again.Journal == d.Journal {
			d.setDamage("a step or the checkpoint is missing from the journal: restore it, or retry from the start")
			return d, nil
		}
		d = again
	}
	return nil, errKeepsChanging
}

// notes are what a signal's spins have kept for the next.
type notes struct {
	journal
	checkpoint json.RawMessage
	steps      []Step
	begun      []string
}

func (d *document) notes() *notes { return &notes{d.Journal, d.Checkpoint, d.Steps, d.StepsBegun} }

// An edit changes notes, but not the lists that they share with others. It returns the entry to
// store, if there is one. Made again after a write with an unknown outcome, it has the same result.
type edit func(n *notes) (*entry, error)

// editJournal makes one edit under c. It writes even if nothing changes, since only that confirms
// that an earlier try has reached a majority. If another write comes first, it does not try
// again: its caller may have gone, and the other be the later. The error is then [Retryable].
func (s *Store) editJournal(ctx context.Context, c *Claim, change edit) error {
	c.notesMu.Lock()
	defer c.notesMu.Unlock()
	before, err := s.notesOf(ctx, c)
	if err != nil {
		return err
	}
	after := *before
	added, err := change(&after)
	if err != nil {
		return err
	}
	c.notes = nil // unknown, until the write is confirmed
	written, err := s.writeNotes(ctx, c, &after, added)
	if err != nil {
		return err
	}
	if written {
		c.notes = &after
		s.dropCheckpoint(before.journal, after.journal)
		return nil
	}
	s.dropCheckpoint(after.journal, before.journal)
	_, err = s.notesOf(ctx, c)
	return cmp.Or(err, errKeepsChanging)
}

// notesOf returns the notes of a claim that still stands, and reads them unless they are known. The caller holds notesMu.
func (s *Store) notesOf(ctx context.Context, c *Claim) (*notes, error) {
	if c.notes != nil {
		return c.notes, nil
	}
	d, err := s.reload(ctx, c)
	if err == nil && d.isUnder(c) {
		d, err = s.withJournal(ctx, d)
	}
	switch {
	case err != nil:
		return nil, err
	case !d.isUnder(c):
		return nil, ErrClaimLost
	case d.Damage != "":
		return nil, cmp.Or(s.quarantine(ctx, d, Processing, underToken(c.Token)), ErrClaimLost)
	case !d.Acknowledged:
		return nil, ErrNotAcknowledged
	}
	c.notes = d.notes()
	return c.notes, nil
}

// writeNotes stores added, if it is not nil, and then n. It moves n's journal on.
func (s *Store) writeNotes(ctx context.Context, c *Claim, n *notes, added *entry) (written bool, err error) {
	conditions := expr.Merge(underToken(c.Token), n.unchanged(), bson.M{"acknowledged": true})
	set := bson.M{}
	if added != nil {
		n.journal, err = s.addEntry(ctx, c.at.ID, n.journal, *added)
		if err != nil {
			return false, err
		}
		set["spun"] = true // some work is done, even if this spin ends in a snooze
	}
	n.Stamp = rand.Text()
	set["journal"] = n.journal
	update := bson.M{"$set": set}
	if len(n.begun) > 0 {
		set["stepsBegun"] = n.begun
	} else {
		update["$unset"] = schema.Keys("stepsBegun")
	}
	return s.db.UpdateOne(ctx, c.at.Where(conditions), update)
}
