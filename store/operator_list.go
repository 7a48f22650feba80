package store

import (
	"cmp"
	"context"
	"iter"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/defaults"
	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// Get returns one signal, or [ErrNotFound].
func (s *Store) Get(ctx context.Context, id string) (Signal, error) {
	d, err := s.load(ctx, id)
	if err == nil {
		d, err = s.withJournal(ctx, d)
	}
	if err != nil {
		return Signal{}, wrap("read the signal", err)
	}
	return d.Signal, nil
}

// A Page is part of a listing.
type Page struct {
	// Signals has the newest first.
	Signals []Signal `json:"signals"`
	// Next is the "after" of the following page, and empty on the last.
	Next string `json:"next"`
	// Scan is set if the filter [Filter.Scans].
	Scan *Scan `json:"scan,omitempty"`
}

const firstPageSize, maxPageSize = 64, 1000

// List returns the signals that match filter, newest first. A page has up to
// limit of them (50 if that is 0, and 1,000 at most), and fewer if they come to
// 8 MiB. For the first page, after is empty. The signals lack their Output, Checkpoint, Steps and Log.
//
// If the filter [Filter.Scans], List returns after about 2 seconds with what it has found. A page can then
// be short or empty, and still have a Next.
func (s *Store) List(ctx context.Context, filter Filter, after string, limit int) (Page, error) {
	if err := checkPageSize(limit); err != nil {
		return Page{}, err
	}
	p, err := s.plan(ctx, filter, after)
	if err != nil {
		return Page{Signals: []Signal{}}, wrap("list signals", err)
	}
	page, err := s.newListing(p, forListing).page(ctx, cmp.Or(limit, defaults.PageSize))
	return page, wrap("list signals", err)
}

func (l *listing) page(ctx context.Context, limit int) (page Page, err error) {
	examined := l.examined
	documents, more, err := l.next(ctx, limit)
	page.Signals = seq.Map(documents, func(d *document) Signal { return d.Signal })
	if more && err == nil {
		page.Next = bookmarkAt(l.reached)
	}
	if l.sieve != nil {
		page.Scan = l.scanSince(examined)
	}
	return page, err
}

// Pages yields the pages of [Store.List] from after on, in sizes of its own choice. Over many
// queues it costs less than a List for each. It ends after an error.
func (s *Store) Pages(ctx context.Context, filter Filter, after string) iter.Seq2[Page, error] {
	return func(yield func(Page, error) bool) {
		p, err := s.plan(ctx, filter, after)
		listing := s.newListing(p, forListing)
		// The pages grow, since many callers stop early.
		for size := firstPageSize; err == nil; size = min(4*size, maxPageSize) {
			var page Page
			page, err = listing.page(ctx, size)
			if err == nil && (!yield(page, nil) || page.Next == "") {
				return
			}
		}
		yield(Page{}, wrap("list signals", err))
	}
}

// All yields the signals of all [Store.Pages], and holds one page at a time.
func (s *Store) All(ctx context.Context, filter Filter) iter.Seq2[Signal, error] {
	return func(yield func(Signal, error) bool) {
		for page, err := range s.Pages(ctx, filter, "") {
			if err != nil {
				yield(Signal{}, err)
			}
			for _, signal := range page.Signals {
				if !yield(signal, nil) {
					return
				}
			}
		}
	}
}

// LatestReclaimed returns up to limit signals that have lost a claim since a time, by
// their last reclaim, newest first. It gives them as [Store.List] does, and without their Payload.
func (s *Store) LatestReclaimed(ctx context.Context, scope Scope, since time.Time, limit int) ([]Signal, error) {
	if err := cmp.Or(checkPageSize(limit), checkTime("since", since)); err != nil {
		return nil, err
	}
	found, err := s.loadAll(ctx, schema.Reclaimed, expr.Merge(scope.at("queue"), bson.M{"reclaimedAt": bson.M{"$gte": since}}),
		withoutPayload().SetSort(schema.Keys("-reclaimedAt")).SetLimit(int64(cmp.Or(limit, defaults.PageSize))))
	return seq.Map(found, func(d *document) Signal { return d.Signal }), wrap("list reclaimed signals", err)
}

func checkPageSize(limit int) error {
	if limit < 0 || limit > maxPageSize {
		return invalid("limit", "must be from 1 to %d, not %d", maxPageSize, limit)
	}
	return nil
}
