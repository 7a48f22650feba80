package store

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/signal-spindle/spindle/store/internal/db"
)

// made keeps a move that is stored for the next call of audit. It leaves out the
// notes of others, which were read before a majority was known to have them.
func (x *execution) made(m move) {
	after := *m.document
	after.Unaudited, after.Deleted = []auditNote{m.note}, m.t.to == gone
	x.keepForAudit(&after)
}

func (x *execution) keepForAudit(d *document) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.unaudited = append(x.unaudited, d)
}

// audit copies the notes of the moves made so far. The sweep makes up for a failure, so only
// a deletion reports one: it is not whole until then. After trouble with the database, it does not try.
func (x *execution) audit(ctx context.Context, stopped error) (err error) {
	x.mu.Lock()
	signals := x.unaudited
	x.unaudited = nil
	x.mu.Unlock()
	if len(signals) == 0 || Retryable(stopped) && !errors.Is(stopped, ErrSignalLocked) && ctx.Err() == nil {
		return nil
	}
	ctx, done := db.Outlast(ctx, answerGrace)
	defer done()
	err = db.ForEachParallel(slices.Collect(slices.Chunk(signals, movesPerBatch)), func(_ int, some []*document) error { return x.store.auditSignals(ctx, some) })
	switch {
	case err == nil:
	case x.Action == ActionDelete:
		return fmt.Errorf("some steps and checkpoints stay until the distributor's next sweep: %w", err)
	default:
		x.store.cfg.Logger.Debug().Err(err).Msg("cannot add an action to the audit trail; the distributor will")
	}
	return nil
}
