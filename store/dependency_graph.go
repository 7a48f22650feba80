package store

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

const (
	graphGenerations = 3
	// graphEdges bounds what is read on each side. It has room for the largest join, and for one signal before each of its parts.
	graphEdges = 2 * MaxAfter
	// graphPage bounds the ids in one query.
	graphPage = 2000
	// graphGroups is how many groups a generation may have before its kinds are merged.
	graphGroups = 6
	// Of each group, groupIDs signals are named and groupExamples are described.
	groupIDs, groupExamples = 50, 3
)

// A DependencyGraph sums up the signals on either side of one. Its parts are read one
// after another, so under load they need not agree exactly.
type DependencyGraph struct {
	// Dependencies has what the signal comes after.
	Dependencies Lineage `json:"dependencies"`
	// Dependents has what comes after it.
	Dependents Lineage `json:"dependents"`
}

// A Lineage is one side of a [DependencyGraph].
type Lineage struct {
	// Generations has the nearest first. A signal to which paths of different lengths lead is in several.
	Generations []Generation `json:"generations,omitempty"`
	// Continues says that there are signals beyond the last generation.
	Continues bool `json:"continues,omitempty"`
}

// A Generation is the signals that are one step further than the generation before it.
type Generation struct {
	// Groups has the troubled ones first, and the Completed last.
	Groups []SignalGroup `json:"groups,omitempty"`
	// Gone counts the signals that are no longer stored.
	Gone int `json:"gone,omitempty"`
	// Cut says that the generation was too large to read whole, and so may have more signals than are counted.
	Cut bool `json:"cut,omitempty"`
}

// A SignalGroup is the signals of a [Generation] that have the same kind and phase. Where
// that would make more than six groups, the kinds of a phase are merged.
type SignalGroup struct {
	// Kind is their [Signal.Kind], and is empty if they have several.
	Kind string `json:"kind,omitempty"`
	// Kinds counts their kinds.
	Kinds int `json:"kinds"`
	// Phase is their [Signal.Phase].
	Phase Phase `json:"phase"`
	// RequiresManualReview is their [Signal.RequiresManualReview].
	RequiresManualReview bool `json:"requiresManualReview,omitempty"`
	// Count counts them.
	Count int `json:"count"`
	// IDs identifies up to 50 of them: first those with trouble of their own, then those that have spun longest, then the oldest.
	IDs []string `json:"ids"`
	// Examples has the first three of those, as a listing would, but without Payload or any History but the last.
	Examples []Signal `json:"examples,omitempty"`
	// Links has the index of each group of the nearer generation that they are tied to. The nearest generation has none.
	Links []int `json:"links,omitempty"`
}

// DependencyGraph returns up to three generations of a signal's dependencies, and as many of its dependents, or
// [ErrNotFound]. It follows at most 20,000 ties on each side, those of troubled signals first, and reads no payload.
func (s *Store) DependencyGraph(ctx context.Context, id string) (DependencyGraph, error) {
	return s.DependencyGraphIn(ctx, nil, id)
}

// DependencyGraphIn is [Store.DependencyGraph] within a scope. It leaves out the signals of other queues, all
// that only those lead to, and the count of those that are gone.
func (s *Store) DependencyGraphIn(ctx context.Context, scope Scope, id string) (DependencyGraph, error) {
	graph, err := s.dependencyGraph(ctx, scope, id)
	if err != nil {
		return DependencyGraph{}, wrap("read the dependency graph", err)
	}
	return graph, nil
}

func (s *Store) dependencyGraph(ctx context.Context, scope Scope, id string) (graph DependencyGraph, err error) {
	root, err := s.readRelatives(ctx, scope, []string{id})
	if err != nil || len(root) == 0 {
		return graph, cmp.Or(err, ErrNotFound)
	}
	graph.Dependencies, err = s.readLineage(ctx, scope, root, towardDependencies)
	if err == nil {
		graph.Dependents, err = s.readLineage(ctx, scope, root, towardDependents)
	}
	return graph, err
}

// A direction is one way to follow edges.
type direction struct {
	// leadsOn reports whether a signal has edges in this direction.
	leadsOn func(relative) bool
	// query matches the edges of these signals through index, or at least limit of them.
	query func(signals []relative, limit int) bson.M
	index string
	// ends returns the id from which an edge is followed, and the one that it leads to.
	ends func(edge) (near, far string)
}

var (
	towardDependencies = direction{
		leadsOn: func(r relative) bool { return r.dependencies > 0 },
		query:   edgesByName,
		index:   schema.ByID,
		ends:    func(e edge) (string, string) { return e.Signal, e.Dependency },
	}
	towardDependents = direction{
		leadsOn: func(r relative) bool { return r.hasDependents },
		query:   func(signals []relative, _ int) bson.M { return bson.M{"dependency": expr.In(idsOfRelatives(signals))} },
		index:   schema.ByDependency,
		ends:    func(e edge) (string, string) { return e.Dependency, e.Signal },
	}
)

// edgesByName lists the edges' ids, which follow from the counts, so that the server has one condition to plan and not thousands.
func edgesByName(dependents []relative, limit int) bson.M {
	var ids []string
	for _, r := range dependents {
		for position := range min(r.dependencies, limit-len(ids)) {
			ids = append(ids, edgeID(r.id, position))
		}
	}
	return bson.M{"_id": expr.In(ids)}
}

func (s *Store) readLineage(ctx context.Context, scope Scope, nearer []relative, dir direction) (lineage Lineage, err error) {
	var groupOf map[string]int // of the nearer generation
	for room := graphEdges; slices.ContainsFunc(nearer, dir.leadsOn); {
		if len(lineage.Generations) == graphGenerations || room == 0 {
			lineage.Continues = true
			break
		}
		edges, cut, err := s.readEdges(ctx, nearer, dir, room)
		if err != nil || len(edges) == 0 {
			return lineage, err
		}
		room -= len(edges)

		tiedTo := map[string][]string{}
		for _, e := range edges {
			near, far := dir.ends(e)
			tiedTo[far] = append(tiedTo[far], near)
		}
		nearer, err = s.readRelatives(ctx, scope, slices.Sorted(maps.Keys(tiedTo)))
		if err != nil || scope != nil && len(nearer) == 0 {
			return lineage, err
		}
		generation := Generation{Cut: cut}
		if scope == nil {
			generation.Gone = len(tiedTo) - len(nearer)
		}
		generation.Groups, groupOf = sumUp(nearer, tiedTo, groupOf)
		if err := s.readExamples(ctx, scope, generation.Groups); err != nil {
			return lineage, err
		}
		lineage.Generations = append(lineage.Generations, generation)
	}
	return lineage, nil
}

// readEdges reads up to room edges that lead on from signals, and reports whether there are more. The
// signals come troubled first, and the pages begin small, so that it is the calm ones that lose theirs.
func (s *Store) readEdges(ctx context.Context, signals []relative, dir direction, room int) (edges []edge, cut bool, err error) {
	signals = seq.GroupBy(signals, dir.leadsOn)[true]
	for size := 1; len(signals) > 0 && len(edges) <= room; size = min(8*size, graphPage) {
		page, limit := signals[:min(size, len(signals))], room-len(edges)+1
		signals = signals[len(page):]
		found, err := db.Find[edge](ctx, s.db, s.db.Collection(schema.Edges), dir.query(page, limit),
			db.Project("signal", "dependency").SetHint(dir.index).SetLimit(int64(limit)))
		if err != nil {
			return nil, false, err
		}
		edges = append(edges, found...)
	}
	return edges[:min(room, len(edges))], len(edges) > room, nil
}

// readRelatives returns those of the signals that are in scope and still stored, troubled first.
func (s *Store) readRelatives(ctx context.Context, scope Scope, ids []string) (relatives []relative, err error) {
	var d document
	for page := range slices.Chunk(ids, graphPage) {
		raws, err := s.db.ReadAll(ctx, schema.ByID, undeleted(expr.Merge(scope.at("queue"), bson.M{"_id": expr.In(page)})), withOnly(relativeFields...))
		if err != nil {
			return nil, err
		}
		for _, raw := range raws {
			relatives = append(relatives, decodeInto(&d, raw).asRelative())
		}
	}
	slices.SortFunc(relatives, troubledFirst)
	return relatives, nil
}

func (s *Store) readExamples(ctx context.Context, scope Scope, groups []SignalGroup) error {
	examplesOf := func(g SignalGroup) []string { return g.IDs[:min(groupExamples, len(g.IDs))] }
	ids := slices.Concat(seq.Map(groups, examplesOf)...)
	if len(ids) == 0 {
		return nil
	}
	brief := options.Find().SetProjection(append(slices.Clone(bulkyFields), bson.E{Key: "history", Value: bson.M{"$slice": -1}}))
	found, err := s.loadAll(ctx, schema.ByID, bson.M{"_id": expr.In(ids)}, brief)
	err = cmp.Or(err, s.Conceal(ctx, scope, seq.Map(found, func(d *document) *Signal { return &d.Signal })...))
	byID := seq.GroupBy(found, func(d *document) string { return d.ID })
	for i, g := range groups {
		for _, id := range examplesOf(g) {
			for _, d := range byID[id] { // none, if it has just been deleted
				groups[i].Examples = append(groups[i].Examples, d.Signal)
			}
		}
	}
	return err
}
