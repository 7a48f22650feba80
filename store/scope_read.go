package store

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// Each read here refuses what is outside a scope in the very words that it has for what does not exist.

// GetIn is [Store.Get] within a scope, followed by [Store.Conceal].
func (s *Store) GetIn(ctx context.Context, scope Scope, id string) (Signal, error) {
	if err := s.requireIn(ctx, scope, id); err != nil {
		return Signal{}, wrap("read the signal", err)
	}
	signal, err := s.Get(ctx, id)
	if err != nil {
		return Signal{}, err
	}
	err = s.Conceal(ctx, scope, &signal)
	return signal, err
}

// AwaitIn is [Store.Await] within a scope, followed by [Store.Conceal].
func (s *Store) AwaitIn(ctx context.Context, scope Scope, id string) (Signal, error) {
	if err := s.requireIn(ctx, scope, id); err != nil {
		return Signal{}, wrap("await the signal", err)
	}
	signal, err := s.Await(ctx, id)
	if err != nil {
		return Signal{}, err
	}
	err = s.Conceal(ctx, scope, &signal)
	return signal, err
}

// FindClaimIn is [Store.FindClaimUpTo] within a scope.
func (s *Store) FindClaimIn(ctx context.Context, scope Scope, id, token string, maxBytes int) (c *Claim, whole bool, err error) {
	c, whole, err = s.FindClaimUpTo(ctx, id, token, maxBytes)
	switch {
	case err == nil && !scope.Has(c.Signal.Queue):
		return nil, false, wrap("find the claim", ErrNotFound)
	case errors.Is(err, ErrClaimLost):
		return nil, false, cmp.Or(wrap("find the claim", s.requireIn(ctx, scope, id)), err)
	}
	return c, whole, err
}

// GetScheduleIn is [Store.GetSchedule] within a scope.
func (s *Store) GetScheduleIn(ctx context.Context, scope Scope, name string) (ScheduleStatus, error) {
	status, err := s.GetSchedule(ctx, name)
	if err == nil && !scope.Has(status.Request.Queue) {
		return ScheduleStatus{}, wrap(aboutSchedule("read", name), ErrNoSchedule)
	}
	return status, err
}

// Conceal removes from signals what they say of others that are not known to be in scope. It does so even if it returns an error.
func (s *Store) Conceal(ctx context.Context, scope Scope, signals ...*Signal) error {
	if scope == nil {
		return nil
	}
	var references []*string
	for _, signal := range signals {
		references = append(references, &signal.FollowUpOf, &signal.CancelCause)
		if signal.FollowUpsDropped != "" { // the reason may name a signal of any queue
			signal.FollowUpsDropped = "one of them was refused"
		}
	}
	return wrap("read the signals that others name", s.clearForeign(ctx, scope, references))
}

// clearForeign empties each of ids that is not that of a stored signal in scope.
func (s *Store) clearForeign(ctx context.Context, scope Scope, ids []*string) error {
	var named []string
	for _, id := range ids {
		if *id != "" {
			named = append(named, *id)
		}
	}
	known, err := s.idsIn(ctx, scope, named)
	for _, id := range ids {
		if !known[*id] {
			*id = ""
		}
	}
	return err
}

// requireIn returns [ErrNotFound] unless the signal is in scope. A nil scope costs no read.
func (s *Store) requireIn(ctx context.Context, scope Scope, id string) error {
	if scope == nil {
		return nil
	}
	known, err := s.idsIn(ctx, scope, []string{id})
	if err == nil && !known[id] {
		return ErrNotFound
	}
	return err
}

func (s *Store) idsIn(ctx context.Context, scope Scope, ids []string) (map[string]bool, error) {
	known := map[string]bool{}
	for page := range slices.Chunk(ids, graphPage) {
		found, err := s.db.ReadAll(ctx, schema.ByID, undeleted(expr.Merge(scope.at("queue"), bson.M{"_id": expr.In(page)})), db.Project("_id"))
		if err != nil {
			return nil, err
		}
		for _, raw := range found {
			known[db.StringAt(raw, "_id")] = true
		}
	}
	return known, nil
}
