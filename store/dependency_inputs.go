package store

import (
	"context"
	"encoding/json"
	"iter"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// An Input is what a signal can know of one of its dependencies.
type Input struct {
	// ID identifies the dependency.
	ID string `json:"id"`
	// Ref is what [Request.After] called it, unless that was its id.
	Ref string `json:"ref,omitempty"`
	// Kind is its [Signal.Kind].
	Kind string `json:"kind,omitempty"`
	// Phase is where it stands now. It is empty if the signal is no longer stored.
	Phase Phase `json:"phase,omitempty"`
	// Output is its [Signal.Output].
	Output json.RawMessage `json:"output,omitempty"`
	// OutputDropped says why that is missing, if it had one that was dropped, or is no longer stored.
	OutputDropped string `json:"outputDropped,omitempty"`
	// Error is that of its last attempt, unless it has completed.
	Error string `json:"error,omitempty"`
}

// Inputs yields a signal's dependencies, in the order of its [Request.After]. They are kept for as long as it
// may still run. It holds 8 MiB of them at most, however many there are, and ends with the first error.
func (s *Store) Inputs(ctx context.Context, id string) iter.Seq2[Input, error] {
	return s.InputsIn(ctx, nil, id)
}

// InputsIn is [Store.Inputs] within a scope. A dependency that is not known to be in it keeps
// its place, so that no other is taken for it, and has only an OutputDropped.
func (s *Store) InputsIn(ctx context.Context, scope Scope, id string) iter.Seq2[Input, error] {
	const page = db.MaxBytes / MaxOutputBytes
	return func(yield func(Input, error) bool) {
		if err := s.requireIn(ctx, scope, id); err != nil {
			yield(Input{}, wrap("read the inputs", err))
			return
		}
		for from, more := 0, true; more; from += page {
			var inputs []Input
			// Across shards, only a transaction is sure to see all of one that has just committed.
			err := s.db.AtomicallyIf(ctx, s.db.Sharded(), func(ctx context.Context) (err error) {
				inputs, err = s.readInputs(ctx, scope, id, from, page)
				return err
			})
			if err == nil && from == 0 && len(inputs) == 0 {
				_, err = s.load(ctx, id)
			}
			if err != nil {
				yield(Input{}, wrap("read the inputs", err))
				return
			}
			for _, input := range inputs {
				if !yield(input, nil) {
					return
				}
			}
			more = len(inputs) == page
		}
	}
}

func (s *Store) readInputs(ctx context.Context, scope Scope, id string, from, n int) ([]Input, error) {
	edges, err := db.Find[edge](ctx, s.db, s.db.Collection(schema.Edges),
		bson.M{"_id": bson.M{"$gte": edgeID(id, from), "$lt": edgeID(id, from+n)}}, options.Find().SetSort(schema.Keys("_id")))
	if len(edges) == 0 {
		return nil, err
	}
	ids := seq.Map(edges, func(e edge) string { return e.Dependency })
	found, err := s.loadAll(ctx, schema.ByID, expr.Merge(scope.at("queue"), bson.M{"_id": expr.In(ids)}),
		withOnly("kind", "output", "outputDropped", "history.error"))
	byID := seq.GroupBy(found, func(d *document) string { return d.ID })
	return seq.Map(edges, func(e edge) Input {
		switch {
		case byID[e.Dependency] != nil:
			return byID[e.Dependency][0].asInput(e.Ref)
		case scope != nil:
			return Input{OutputDropped: "its signal is no longer stored, or is not in a queue that you may read"}
		}
		return Input{ID: e.Dependency, Ref: e.Ref, OutputDropped: "its signal is no longer stored"}
	}), err
}

func (s *Signal) asInput(ref string) Input {
	input := Input{ID: s.ID, Ref: ref, Kind: s.Kind, Phase: s.Phase, Output: s.Output, OutputDropped: s.OutputDropped}
	if s.Damage != "" && s.Output == nil {
		input.OutputDropped = s.Damage
	}
	if s.Phase != Completed && len(s.History) > 0 {
		input.Error = s.History[len(s.History)-1].Error
	}
	return input
}
