// Package keeper names the reads and writes of a spin, so that package workertest can take the place of the database.
package keeper

import (
	"context"
	"encoding/json"
	"iter"
	"time"

	"github.com/signal-spindle/spindle/store"
)

// A Keeper is a [store.Store], or a [store.Rehearsal].
type Keeper interface {
	Acknowledge(ctx context.Context, c *store.Claim, timeout time.Duration) (store.Signal, error)

	SaveCheckpoint(ctx context.Context, c *store.Claim, checkpoint json.RawMessage) error
	BeginStep(ctx context.Context, c *store.Claim, name string) error
	FinishStep(ctx context.Context, c *store.Claim, step store.Step) (store.Step, error)
	AbandonStep(ctx context.Context, c *store.Claim, name string) error

	Inputs(ctx context.Context, id string) iter.Seq2[store.Input, error]
	FollowUp(ctx context.Context, c *store.Claim, reqs ...store.Request) error

	Complete(ctx context.Context, c *store.Claim) error
	CompleteWith(ctx context.Context, c *store.Claim, work func(context.Context) error) error
	Fail(ctx context.Context, c *store.Claim, failure store.Failure) (store.Phase, error)
	Release(ctx context.Context, c *store.Claim, reason string) (store.Phase, error)
	ReleaseUnstarted(ctx context.Context, c *store.Claim, reason string) (store.Phase, error)
	Snooze(ctx context.Context, c *store.Claim, delay time.Duration) (store.Phase, error)
	Throttle(ctx context.Context, c *store.Claim, delay time.Duration) (store.Phase, error)
}
