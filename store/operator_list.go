package store

import (
	"cmp"
	"context"
	"iter"

	"github.com/signal-spindle/spindle/internal/defaults"
	"github.com/signal-spindle/spindle/internal/seq"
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
}

const firstPageSize, maxPageSize = 64, 1000

// List returns the signals that match filter, newest first. A page has up to
// limit of them (50 if that is 0, and 1,000 at most), and fewer if they come to
// 8 MiB. For the first page, after is empty. The signals lack their Output, Checkpoint, Steps and Log.
func (s *Store) List(ctx context.Context, filter Filter, after string, limit int) (Page, error) {
	if limit < 0 || limit > maxPageSize {
		return Page{}, invalid("limit", "must be from 1 to %d, not %d", maxPageSize, limit)
	}
	page := Page{Signals: []Signal{}}
	p, err := s.plan(ctx, filter, after)
	if err != nil {
		return page, wrap("list signals", err)
	}
	documents, more, err := s.newListing(p, forListing).next(ctx, cmp.Or(limit, defaults.PageSize))
	page.Signals = seq.Map(documents, func(d *document) Signal { return d.Signal })
	if more {
		page.Next = bookmarkAt(documents[len(documents)-1].storedID())
	}
	return page, wrap("list signals", err)
}

// All yields the signals that match filter, as [Store.List] gives them, and holds one page at
// a time. Over many queues it costs less than a List for each page. It ends after an error.
func (s *Store) All(ctx context.Context, filter Filter) iter.Seq2[Signal, error] {
	return func(yield func(Signal, error) bool) {
		p, err := s.plan(ctx, filter, "")
		listing := s.newListing(p, forListing)
		// The pages grow, since many callers stop early.
		for size, more := firstPageSize, true; more && err == nil; size = min(4*size, maxPageSize) {
			var page []*document
			page, more, err = listing.next(ctx, size)
			for _, d := range page {
				if !yield(d.Signal, nil) {
					return
				}
			}
		}
		if err != nil {
			yield(Signal{}, wrap("list signals", err))
		}
	}
}
