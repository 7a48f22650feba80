package send

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/signal-spindle/spindle/cmd/spindle/internal/settings"
	"github.com/signal-spindle/spindle/internal/pace"
	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store"
)

// ResendFor is how long trouble with the database is ridden out by default: several elections' worth.
const ResendFor = time.Minute

// A submitter stores batches, and resends those whose outcome it does not learn.
type submitter struct {
	db *store.Store
	// whole says that the input is known to have refs.
	whole bool
	// notes, if set, gets what the user should know of how the input is being stored.
	notes func(string)
	// resendFor is how long after a batch's first failure a resend may begin.
	resendFor time.Duration
	// endless, if set, reports whether resending goes on past that.
	endless func() bool
	// resending, if set, is called before a batch's first resend.
	resending func(cause error)
}

// submit returns the fate of each item, even with an error.
func (s submitter) submit(ctx context.Context, items []item) ([]Result, error) {
	var sound []*item
	for i := range items {
		it := &items[i]
		if it.request.IdempotencyKey != "" {
			// A standalone server takes no keys, which must not cost the batch its other records.
			if _, err := s.db.NewBatch([]store.Request{it.request}); err != nil {
				it.refuse(errors.Unwrap(err))
			}
		}
		if it.Status == "" {
			sound = append(sound, it)
		}
	}
	err := s.storeApart(ctx, sound)
	return resultsOf(items), err
}

// storeApart is store for items that do not need each other. The store refuses a whole batch for
// one unknown dependency, or for too many in all, so such a batch is halved until the fault is alone.
func (s submitter) storeApart(ctx context.Context, items []*item) error {
	err := s.store(ctx, items)
	invalid, ok := errors.AsType[*store.InvalidError](err)
	switch {
	case !ok:
		return err
	case len(items) == 1:
		items[0].refuse(invalid)
		return nil
	}
	half := len(items) / 2
	if err := s.storeApart(ctx, items[:half]); err != nil {
		for _, it := range items[half:] {
			it.refuse(errors.New("it was not sent, after trouble with the database"))
		}
		return err
	}
	return s.storeApart(ctx, items[half:])
}

// store sends items as one batch, and gives each its status.
func (s submitter) store(ctx context.Context, items []*item) error {
	stored := make([]store.Result, len(items))
	answers, err := s.persist(ctx, seq.Map(items, func(it *item) store.Request { return it.request }))
	copy(stored, answers)
	for i, it := range items {
		it.settle(stored[i])
	}
	return err
}

func (s submitter) note(message string) {
	if s.notes != nil {
		s.notes(message)
	}
}

// persist sees the first try through even if ctx ends, so that an interrupt leaves no
// record in doubt. A resend's records are in doubt already, so that stops at once.
func (s submitter) persist(ctx context.Context, requests []store.Request) ([]store.Result, error) {
	if len(requests) == 0 {
		return nil, nil
	}
	batch, err := s.db.NewBatch(requests)
	if err != nil {
		return nil, err
	}
	results, err := batch.Submit(context.WithoutCancel(ctx))
	giveUp := time.Now().Add(s.resendFor)
	for failures := 1; store.Retryable(err) && ctx.Err() == nil && (time.Now().Before(giveUp) || s.outlasts(err)); failures++ {
		if s.resending != nil && failures == 1 {
			s.resending(err)
		}
		if pace.Sleep(ctx, pace.Backoff(failures, 100*time.Millisecond, 2*time.Second)) {
			results, err = batch.Submit(ctx)
		}
	}
	if _, invalid := errors.AsType[*store.InvalidError](err); err != nil && !invalid && ctx.Err() != nil {
		err = fmt.Errorf("%w before the database confirmed every record", context.Cause(ctx))
	}
	return results, err
}

// outlasts reports whether resending goes on for as long as err does.
func (s submitter) outlasts(err error) bool {
	return s.endless != nil && s.endless() && settings.IsOutage(err)
}

func (it *item) refuse(cause error) { it.Status, it.Error = Refused, cause.Error() }

func (it *item) settle(stored store.Result) {
	it.ID, it.OccurrenceCount = stored.ID, stored.OccurrenceCount
	switch {
	case stored.Refusal != nil:
		it.refuse(stored.Refusal)
	case stored.ID == "":
		it.Status = Unknown
	case stored.Duplicate:
		it.Status = Duplicate
	default:
		it.Status = Created
	}
}
