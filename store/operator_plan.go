package store

import (
	"context"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/defaults"
	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// A plan is a query, and scans that between them find all that it matches.
type plan struct {
	query bson.M
	scans []*scan
}

// plan finds the signals that f selects, past the bookmark after.
func (s *Store) plan(ctx context.Context, f Filter, after string) (plan, error) {
	if err := f.Validate(); err != nil {
		return plan{}, err
	}
	f = f.withImpliedPhases()
	query := f.query()
	if after != "" {
		id, err := parseBookmark(after)
		if err != nil {
			return plan{}, err
		}
		query["$and"] = bson.A{idIs("$lt", id)}
	}
	scans, err := s.scansFor(ctx, f, query)
	return plan{query, scans}, err
}

// parts splits p for a reader that needs each queue in order, but not the whole. Scans of different
// queues, or of a sorted list of ids, can then go one after another, which spares the merge.
func (p plan) parts() []plan {
	if slices.ContainsFunc(p.scans, func(sc *scan) bool { return sc.index != schema.ByPhase && sc.index != schema.ByID }) {
		return []plan{p}
	}
	return seq.Map(p.scans, func(sc *scan) plan { return plan{p.query, []*scan{sc}} })
}

func (s *Store) scansFor(ctx context.Context, f Filter, query bson.M) ([]*scan, error) {
	if len(f.IDs) > 0 {
		return scansOfIDs(f.IDs, query), nil
	}
	best, err := s.narrowest(ctx, f.routes())
	switch {
	case err != nil:
		return nil, err
	case best[0].index == schema.ByPhase && f.Queue == "":
		return s.scansOfQueues(ctx, slices.Compact(slices.Sorted(slices.Values(f.Phases))), query)
	}
	return seq.Map(best, func(r indexRange) *scan { return &scan{index: r.index, query: expr.Merge(r.bounds, query)} }), nil
}

// An indexRange is the part of an index that meets bounds.
type indexRange struct {
	index  string
	bounds bson.M
}

// A route is one way to find what a filter selects: its ranges hold all of that, and perhaps more.
type route []indexRange

// routes returns every route for f. Those that tend to be narrower come first.
func (f Filter) routes() (routes []route) {
	offer := func(serves bool, ranges ...indexRange) {
		if serves {
			routes = append(routes, ranges)
		}
	}
	phases := f.Phases
	if len(phases) == 0 {
		phases = Phases() // the server keeps to the order of ids only if every phase is named
	}
	byPhase := indexRange{schema.ByPhase, bson.M{"phase": expr.In(phases)}}
	if f.Queue != "" {
		byPhase.bounds["queue"] = f.Queue
	}
	// The other phases hold only what spins now, or what has gone wrong.
	crowded := slices.ContainsFunc(phases, func(p Phase) bool { return p == Pending || p == Completed || p == Cancelled })

	// A worker is in a signal's history, or it has the signal's latest claim.
	pastWorker := indexRange{schema.ByPastWorker, bson.M{"history.worker": f.Worker}}
	lastWorker := indexRange{schema.ByWorker, bson.M{"claimedBy": f.Worker}}
	unclaimed := !slices.ContainsFunc(phases, func(p Phase) bool { return p != Pending && p != Waiting })
	onlyInHistory := f.Worker != "" && (f.Reclaimed || unclaimed)

	offer(f.Fingerprint != "", indexRange{schema.ByFingerprint, bson.M{"fingerprint": f.Fingerprint}})
	offer(f.Target != "", indexRange{schema.ByTarget, bson.M{"target": f.Target}})
	offer(f.Review, indexRange{schema.Review, bson.M{"requiresManualReview": true}})
	offer(!crowded, byPhase)
	offer(f.Schedule != "", indexRange{schema.BySchedule, bson.M{"schedule": f.Schedule}})
	offer(f.Group != "", indexRange{schema.ByGroup, bson.M{"group": f.Group}})
	offer(onlyInHistory, pastWorker)
	offer(!onlyInHistory && (f.Reclaimed || f.Error != ""), indexRange{schema.Troubled, bson.M{"history": bson.M{"$exists": true}}})
	offer(!onlyInHistory && f.Worker != "", lastWorker, pastWorker) // in the order that a signal passes through them
	offer(crowded && (f.Queue != "" || len(f.Phases) > 0), byPhase)
	offer(len(routes) == 0, indexRange{schema.ByID, nil})
	return routes
}

// narrowest returns the route with the fewest keys. It counts only a page's worth of each,
// so if all have more than that, it returns the first.
func (s *Store) narrowest(ctx context.Context, routes []route) (route, error) {
	best, fewest := routes[0], int64(maxPageSize)
	for _, candidate := range routes {
		if len(routes) == 1 || fewest <= defaults.PageSize {
			break
		}
		keys, err := s.countKeys(ctx, candidate, fewest)
		if err != nil {
			return nil, err
		}
		if keys < fewest {
			best, fewest = candidate, keys
		}
	}
	return best, nil
}

// countKeys counts those of a route, up to limit.
func (s *Store) countKeys(ctx context.Context, ranges route, limit int64) (keys int64, err error) {
	ctx, done := s.db.WithDeadline(ctx)
	defer done()
	for _, r := range ranges {
		n, err := s.db.Signals.CountDocuments(ctx, r.bounds, options.Count().SetHint(r.index).SetLimit(limit-keys))
		keys += n
		if err != nil || keys >= limit {
			return keys, err
		}
	}
	return keys, nil
}

// scansOfIDs splits a long list, so that no command has to carry all of it.
func scansOfIDs(ids []string, query bson.M) (scans []*scan) {
	ids = slices.Compact(slices.Sorted(slices.Values(ids)))
	slices.Reverse(ids)
	for some := range slices.Chunk(ids, maxPageSize) {
		sc := &scan{index: schema.ByID, query: expr.Merge(query, bson.M{"_id": expr.In(some)})}
		if len(scans) > 0 && isULID(storedText(some[0])) {
			sc.ceiling = storedText(some[0])
		}
		scans = append(scans, sc)
	}
	return scans
}
