package send

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/signal-spindle/spindle/cmd/spindle/internal/input"
	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
)

// errNotWhole is the cause of a refusal whose record has no fault of its own.
var errNotWhole = errors.New("an input with refs is stored whole or not at all")

// stallAfter is how long an input with refs may be silent before the user is told why nothing is stored yet.
const stallAfter = time.Second

// sendWhole stores first and the rest of the input in one transaction, or none of them. failed, if
// set, is an earlier record of the input that was not stored.
func (s submitter) sendWhole(ctx context.Context, f *feed, first []item, failed *Position, report func([]Result)) error {
	all, unread, err := s.collect(ctx, f, first, failed != nil)
	if err == nil && failed == nil && firstRefused(all) == nil {
		err = s.store(ctx, pointersTo(all))
		if _, invalid := errors.AsType[*store.InvalidError](err); !invalid && firstRefused(all) == nil {
			report(resultsOf(all))
			return err
		}
		if refused, ok := errors.AsType[*store.RequestError](err); ok {
			all[refused.Index].refuse(refused.Err)
			err = nil
		}
	}

	why := fmt.Errorf("%w, and this one could not be", errNotWhole)
	if at := cmp.Or(failed, firstRefused(all)); at != nil {
		why = fmt.Errorf("%w, and %v was refused", errNotWhole, *at)
	}
	for i := range all {
		if it := &all[i]; it.Status != Refused && it.ID == "" {
			it.refuse(why)
			it.blameless = true
		}
	}
	report(resultsOf(all))
	if unread != nil {
		report([]Result{{Position: *unread, Status: Unread}})
	}
	if err != nil {
		return fmt.Errorf("%w: %w", errNotWhole, err)
	}
	return why
}

// collect reads to the end of the input. If it stops short, unread says where, and err why
// unless that is a refusal. An input that is known not to be stored is not waited for.
func (s submitter) collect(ctx context.Context, f *feed, first []item, doomed bool) (all []item, unread *Position, err error) {
	var load wire.Load
	next := func() *Position { return &Position{Record: all[len(all)-1].Record + 1} }
	add := func(it item) {
		all, doomed = append(all, it), doomed || it.Status == Refused
		if excess := load.Add(it.request); excess != "" && err == nil {
			err = errors.New("this one has " + excess + ": split it, and name the earlier parts' signals by id")
		}
		f.held.Release(it.size())
	}
	for _, it := range first {
		add(it)
	}
	stall, told := time.NewTimer(stallAfter), false
	defer stall.Stop()
	for err == nil {
		select {
		case it, ok := <-f.items:
			if ok {
				add(it)
				stall.Reset(stallAfter)
				continue
			}
			if f.stopped == nil {
				return all, nil, nil
			}
			unread = next()
			if at, ok := errors.AsType[*input.StoppedError](f.stopped); ok {
				unread.Line = at.Line
			}
			return all, unread, cmp.Or(context.Cause(ctx), f.stopped)
		case <-ctx.Done():
			err = context.Cause(ctx)
		case <-stall.C:
			if doomed && s.endless != nil && s.endless() {
				return all, next(), nil
			}
			if !told {
				s.note("The input has refs, so nothing more is stored until it ends.")
			}
			told = true
		}
	}
	return all, next(), err
}

func firstRefused(items []item) *Position {
	if i := slices.IndexFunc(items, func(it item) bool { return it.Status == Refused }); i >= 0 {
		return new(items[i].Position)
	}
	return nil
}

func pointersTo(items []item) []*item {
	pointers := make([]*item, len(items))
	for i := range items {
		pointers[i] = &items[i]
	}
	return pointers
}

func resultsOf(items []item) []Result {
	return seq.Map(items, func(it item) Result { return it.Result })
}
