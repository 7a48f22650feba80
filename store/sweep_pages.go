package store

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// sweepPage bounds a page in signals, as [db.MaxBytes] does in bytes.
const sweepPage = 2000

// A paging is a step of the sweep that makes one write to each of many signals.
type paging struct {
	index  string
	filter bson.M
	// write must make its signal stop matching filter.
	write func(context.Context, *document) (written bool, err error)
	// together, if set, is given each page first. It writes what it can in batches, and returns the rest for write.
	together func(context.Context, []*document) (rest []*document, err error)
	// deadline, if set, is when to leave the other pages to a later sweep.
	deadline time.Time
}

// A signalError is a failure that is one signal's own, and says nothing of the database or the link to it.
type signalError struct {
	id  string
	err error
}

func (e signalError) Error() string { return "signal " + e.id + ": " + e.err.Error() }
func (e signalError) Unwrap() error { return e.err }

// writeEach runs p, and reports whether it reached every signal. It goes round a signal that is
// locked, which a later sweep will find again, and round one that cannot be written. The
// error is a [signalError] only if nothing else went wrong.
func (s *sweep) writeEach(ctx context.Context, p paging) (whole bool, err error) {
	var mu sync.Mutex
	var locked bool
	var refusal error
	passed := []any{}
	for len(passed) < sweepPage && (p.deadline.IsZero() || time.Now().Before(p.deadline)) {
		raws, cut, err := s.db.ReadPage(ctx, p.index, expr.Merge(p.filter, bson.M{"_id": bson.M{"$nin": passed}}), withoutPayload().SetLimit(sweepPage))
		if err != nil {
			return false, err
		}
		page := seq.Map(raws, decode)
		if p.together != nil {
			page, err = p.together(ctx, page)
			if err != nil {
				return false, err
			}
		}
		err = db.ForEachParallel(page, func(_ int, d *document) error {
			written, err := p.write(ctx, d)
			mu.Lock()
			defer mu.Unlock()
			switch {
			case isLocked(err):
				locked = true
				s.cfg.Logger.Debug().Str("signal", d.ID).Msg("a transaction holds a signal, so the sweep leaves it for later")
			case isSignalsOwn(err):
				refusal = cmp.Or[error](refusal, signalError{d.ID, err})
			case err != nil:
				return err
			}
			if !written {
				passed = append(passed, d.where(nil)["_id"])
			}
			return nil
		})
		if err != nil {
			return false, err
		}
		if !cut && len(raws) < sweepPage {
			return !locked, refusal
		}
	}
	return false, refusal
}

// sweepLoad is what one write of a sweep may wait behind: those that go with it, on payloads whose size it has not read.
var sweepLoad = db.Load{Signals: 32, Bytes: 32 << 20}

// unlessLocked makes write give up soon if its signal is locked.
func (s *Store) unlessLocked(write func(context.Context, *document) (bool, error)) func(context.Context, *document) (bool, error) {
	return func(ctx context.Context, d *document) (written bool, err error) {
		err = s.db.UnlessHeldUp(ctx, sweepLoad, func(ctx context.Context) (err error) {
			written, err = write(ctx, d)
			return err
		})
		return written, err
	}
}

// isLocked reports whether err came of another's transaction. A transaction of ours does not wait for one, but aborts.
func isLocked(err error) bool { return errors.Is(err, db.ErrHeldUp) || db.Conflicted(err) }

// isSignalsOwn reports whether the server refused a write for what the document holds, or sent what cannot be decoded.
func isSignalsOwn(err error) bool {
	if refused, ok := errors.AsType[mongo.WriteException](err); ok {
		return refused.WriteConcernError == nil && !mongo.IsTimeout(err)
	}
	_, undecodable := errors.AsType[*bson.DecodeError](err)
	return undecodable || db.RefusedInPart(err) && !mongo.IsTimeout(err)
}
