package store

import (
	"cmp"
	"context"
	"iter"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/defaults"
	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store/internal/db"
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
}

const (
	maxPageSize  = 1000
	maxPageBytes = 16 << 20
)

// List returns the signals that match filter, newest first. A page has up to
// limit of them (50 if that is 0, and 1,000 at most), and fewer if they come to
// 16 MiB. For the first page, after is empty. The signals lack their Output, Checkpoint, Steps and Log.
func (s *Store) List(ctx context.Context, filter Filter, after string, limit int) (Page, error) {
	if limit < 0 || limit > maxPageSize {
		return Page{}, invalid("limit", "must be from 1 to %d, not %d", maxPageSize, limit)
	}
	documents, next, err := s.page(ctx, filter, after, cmp.Or(limit, defaults.PageSize), forListing())
	return Page{seq.Map(documents, func(d *document) Signal { return d.Signal }), next}, wrap("list signals", err)
}

// All yields the signals that match filter, as [Store.List] gives them, reading a page at a time. It ends after an error.
func (s *Store) All(ctx context.Context, filter Filter) iter.Seq2[Signal, error] {
	const pageSize = 200
	return func(yield func(Signal, error) bool) {
		for after, more := "", true; more; {
			page, err := s.List(ctx, filter, after, pageSize)
			if err != nil {
				yield(Signal{}, err)
				return
			}
			for _, signal := range page.Signals {
				if !yield(signal, nil) {
					return
				}
			}
			after, more = page.Next, page.Next != ""
		}
	}
}

func (s *Store) page(ctx context.Context, f Filter, after string, limit int, opts *options.FindOptionsBuilder) (documents []*document, next string, err error) {
	if err := f.Validate(); err != nil {
		return nil, "", err
	}
	f = f.withImpliedPhases()
	query, index := f.query(), f.index()
	if after != "" {
		rest, err := pastBookmark(after)
		if err != nil {
			return nil, "", err
		}
		query["$and"] = []bson.M{rest}
	}
	ctx, done := s.db.WithDeadline(ctx)
	defer done()
	switch index {
	case schema.ByPhase:
		query, err = s.spellOutPhases(ctx, f, query)
	case schema.ByWorker:
		query, err = s.narrowToWorker(ctx, f.Worker, query, limit+1)
		index = schema.ByID
	}
	if err != nil {
		return nil, "", err
	}
	cursor, err := s.db.Signals.Find(ctx, query, opts.SetHint(index).SetSort(newestFirst).SetLimit(int64(limit+1)))
	if err != nil {
		return nil, "", err
	}
	defer cursor.Close(ctx)
	for size := 0; cursor.Next(ctx); size += len(cursor.Current) {
		if len(documents) == limit || size >= maxPageBytes {
			return documents, documents[len(documents)-1].bookmark(), nil
		}
		documents = append(documents, decode(slices.Clone(cursor.Current)))
	}
	return documents, "", cursor.Err()
}

var newestFirst = schema.Keys("-_id")

// spellOutPhases names every phase and queue that query leaves open. The server
// then merges runs of the index that are each in order, instead of sorting all
// that match.
func (s *Store) spellOutPhases(ctx context.Context, f Filter, query bson.M) (bson.M, error) {
	if f.Queue != "" {
		return expr.Merge(bson.M{"phase": expr.In(Phases())}, query), nil
	}
	queues := []string{}
	for _, phase := range f.Phases {
		names, err := s.queuesIn(ctx, phase)
		if err != nil {
			return nil, err
		}
		queues = append(queues, names...)
	}
	return expr.Merge(query, bson.M{"queue": expr.In(queues)}), nil
}

// narrowToWorker limits query to a few ids that include its first n matches. It
// takes two reads, because one index has the signals that a worker claimed last,
// and another those that have it in their history.
func (s *Store) narrowToWorker(ctx context.Context, worker string, query bson.M, n int) (bson.M, error) {
	ids := []bson.RawValue{}
	for index, part := range map[string]bson.M{
		schema.ByWorker: {"claimedBy": worker},
		schema.Troubled: {"history": bson.M{"$exists": true}},
	} {
		found, err := s.db.ReadAll(ctx, index, expr.Merge(query, part), db.Project("_id").SetSort(newestFirst).SetLimit(int64(n)))
		if err != nil {
			return nil, err
		}
		ids = append(ids, seq.Map(found, func(raw bson.Raw) bson.RawValue { return raw.Lookup("_id") })...)
	}
	return expr.Merge(query, bson.M{"_id": expr.In(ids)}), nil
}
