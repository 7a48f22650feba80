package store

import (
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/signal-spindle/spindle/internal/defaults"
	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// A Count says how many signals match a filter.
type Count struct {
	// Signals is how many were found.
	Signals int64 `json:"signals"`
	// AtLeast says that the count was cut short, so there may be more.
	AtLeast bool `json:"atLeast,omitempty"`
}

const maxCount = 100_000

// Count counts the signals that match filter. It stops at 100,000, or after about 2 seconds.
func (s *Store) Count(ctx context.Context, filter Filter) (Count, error) {
	p, err := s.plan(ctx, filter, "")
	if err != nil {
		return Count{}, wrap("count signals", err)
	}
	count := s.countSelected
	if p.sieve != nil {
		count = s.countSifted
	}
	n, err := count(ctx, p)
	return n, wrap("count signals", err)
}

func (s *Store) countSifted(ctx context.Context, p plan) (count Count, err error) {
	listing, stopAt := s.newListing(p, forListing), time.Now().Add(defaults.ScanFor)
	for count.AtLeast = true; count.AtLeast && count.Signals < maxCount && time.Now().Before(stopAt); {
		var page []*document
		page, count.AtLeast, err = listing.next(ctx, maxPageSize)
		count.Signals += int64(len(page))
	}
	return count, err
}

func (s *Store) countSelected(ctx context.Context, p plan) (Count, error) {
	ranges := make(route, len(p.scans))
	for i, sc := range p.scans {
		ranges[i] = indexRange{sc.index, sc.query}
		if i > 0 && sc.index == schema.ByPastWorker { // the scan before it has those that the worker claimed last
			ranges[i].bounds = expr.Merge(sc.query, bson.M{"claimedBy": bson.M{"$ne": sc.query["history.worker"]}})
		}
	}
	counting, done := context.WithTimeout(ctx, defaults.ScanFor)
	defer done()
	n, err := s.countKeys(counting, ranges, maxCount)
	switch {
	case mongo.IsTimeout(err) && ctx.Err() == nil && s.db.Ping(ctx) == nil:
		return Count{n, true}, nil
	case err != nil:
		return Count{}, err
	}
	// Leaving these out of the count itself would make the server read every signal.
	deleted, err := s.countKeys(ctx, route{{schema.Deleted, expr.Merge(p.query, bson.M{"deleted": true})}}, maxCount)
	return Count{max(n-deleted, 0), n >= maxCount}, err
}
