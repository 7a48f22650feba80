package store

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/signal-spindle/spindle/internal/defaults"
)

// Allow returns an [ErrOutOfScope] that names queue, unless that is in s.
func (s Scope) Allow(queue string) error {
	if !s.Has(queue) {
		return fmt.Errorf("%.80q: %w", queue, ErrOutOfScope)
	}
	return nil
}

// Within returns r as a caller with this scope may submit it, or [ErrOutOfScope]. To its After,
// a signal of another queue is unknown. All the requests of a batch must have the same scope.
func (r Request) Within(scope Scope) (Request, error) {
	r.scope = scope
	return r, scope.Allow(cmp.Or(r.Queue, defaults.Queue))
}

// withinScope returns those of ids that the batch may know of. The others are not adopted, and so count as unknown.
func (w *whole) withinScope(ctx context.Context, ids []string) ([]string, error) {
	if len(ids) == 0 || w.all[0].scope == nil {
		return ids, nil
	}
	known, err := w.idsIn(ctx, w.all[0].scope, ids)
	return slices.Sorted(maps.Keys(known)), err
}
