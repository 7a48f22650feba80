package worker

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/signal-spindle/spindle/internal/pace"
	"github.com/signal-spindle/spindle/store"
)

// SetOutput makes v, as JSON, the output that is stored if the spin completes its signal.
//
// It always returns nil, so that a handler can end with it. The work is done by then, so an
// output that is over 256 KiB, or is not JSON, is dropped, logged, and marked on the signal.
func (s *Spin) SetOutput(v any) error {
	switch text, err := encode(v); {
	case s.active == nil:
	case err != nil:
		s.dropOutput("the output cannot be written as JSON: " + err.Error())
	default:
		if why := s.active.claim.SetOutput(text); why != "" {
			s.dropOutput(why)
		}
	}
	return nil
}

func (s *Spin) dropOutput(why string) {
	if s.active != nil {
		s.active.claim.DropOutput(why)
		s.Logger().Warn().Str("cause", why).Msg("dropped a spin's output")
	}
}

func (s *Spin) setLog(text string) {
	if s.active != nil {
		s.active.claim.SetLog(text)
	}
}

// encode is json.Marshal, but spends none of a limit on escapes for HTML, and leaves raw JSON for the store to judge.
func encode(v any) (json.RawMessage, error) {
	if raw, ok := v.(json.RawMessage); ok && raw != nil {
		return raw, nil
	}
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(v)
	return bytes.TrimSuffix(text.Bytes(), []byte("\n")), err
}

// SaveCheckpoint stores v, as up to 256 KiB of JSON, for a later spin to go on from. It
// returns nil once that is confirmed, and waits out trouble with the database until ctx
// ends. It tries once even if ctx has ended, so a handler can save its place as it stops, unless
// the claim is about to be reclaimed. It refuses a context that carries a transaction.
func (s *Spin) SaveCheckpoint(ctx context.Context, v any) error {
	if inTransaction(ctx) {
		return fmt.Errorf("save the checkpoint: %w", errInTransaction)
	}
	text, err := encode(v)
	if err != nil {
		return Permanent(fmt.Errorf("the checkpoint cannot be written as JSON: %w", err))
	}
	a := s.active
	if a == nil {
		return nil
	}
	defer a.excuseWait()()
	a.saving.Lock()
	defer a.saving.Unlock()
	err = a.persist(ctx, func(ctx context.Context) error { return a.pool.keeper.SaveCheckpoint(ctx, a.claim, text) })
	if err == nil {
		a.checkpoint = slices.Clone(text)
	}
	return err
}

// LoadCheckpoint reads the latest checkpoint, of this spin or an earlier one, into what into points
// at. If there is none it changes nothing. One that does not fit is a [Permanent] error.
func (s *Spin) LoadCheckpoint(into any) error {
	text := s.Checkpoint
	if a := s.active; a != nil {
		a.saving.Lock()
		defer a.saving.Unlock()
		if a.checkpoint != nil {
			text = a.checkpoint
		}
	}
	if text == nil {
		return nil
	}
	if err := json.Unmarshal(text, into); err != nil {
		return Permanent(fmt.Errorf("read the checkpoint: %w", err))
	}
	return nil
}

// errInTransaction keeps an abort from undoing work that a step or a checkpoint has recorded as done.
var errInTransaction = Permanent(errors.New("it is stored outside the transaction that its context carries, and would outlast an abort: " +
	"run the whole transaction inside a step, or before a checkpoint"))

func inTransaction(ctx context.Context) bool {
	session := mongo.SessionFromContext(ctx)
	return session != nil && session.TransactionRunning()
}

// unanswered reports whether a write to the journal may go otherwise if it is tried again.
func unanswered(err error) bool {
	_, invalid := errors.AsType[*store.InvalidError](err)
	return err != nil && !invalid && !errors.Is(err, ErrClaimLost)
}

// persist makes a write until the database answers, or ctx or the spin ends. Only a coming
// reclaim ends a try in flight. What the store refuses as invalid is [Permanent].
func (a *activeClaim) persist(ctx context.Context, write func(context.Context) error) error {
	for failures := 1; ; failures++ {
		err := a.noteLoss(a.try(context.WithoutCancel(ctx), write))
		if !unanswered(err) {
			a.pool.writes.Report(nil)
			if errors.Is(err, ErrClaimLost) {
				return err
			}
			return Permanent(err)
		}
		a.pool.writes.Report(err)
		select {
		case <-time.After(a.pool.cfg.retryWait(failures)):
		case <-ctx.Done():
			return err
		case <-a.ctx.Done():
			return err
		}
	}
}

// try makes one write at a time. Once the spin must stop, those that waited behind a failure
// share it: parallel steps would otherwise each wait out a timeout, one after another.
func (a *activeClaim) try(ctx context.Context, write func(context.Context) error) error {
	defer a.excuseWait()()
	before := a.writes.Load()
	a.writing.Lock()
	defer a.writing.Unlock()
	if a.lost() {
		return ErrClaimLost
	}
	if a.writes.Load() == before || !unanswered(a.lastWrite) || a.ctx.Err() == nil {
		ctx, done := a.beforeAnyReclaim(ctx)
		defer done()
		a.lastWrite = a.acknowledgeIfForgotten(ctx, write(ctx))
		a.writes.Add(1)
	}
	return a.lastWrite
}

// ReportProgress says how far the spin has got, with a total of 0 if that is not known. Call it
// at any rate: it waits for nothing, and the latest report is stored within about a second.
// It fails only for a negative number.
func (s *Spin) ReportProgress(done, total int64, note string) error {
	if s.active == nil {
		return nil
	}
	err := s.active.claim.SetProgress(store.Progress{Done: done, Total: total, Note: note})
	s.active.pool.noteProgress()
	return err
}

func (p *Pool) noteProgress() {
	select {
	case p.progressed <- struct{}{}:
	default:
	}
}

// progressWaits is how long a report waits for others. A spin that ends sooner stores its own with its ending.
const progressWaits = time.Second

// keepSavingProgress stores the reports of all the pool's spins together.
func (p *Pool) keepSavingProgress(ctx context.Context) {
	trouble := pace.Trouble{Log: p.log, Doing: "store the progress that spins report"}
	for {
		select {
		case <-p.progressed:
		case <-ctx.Done():
		}
		if !pace.Sleep(ctx, progressWaits) {
			return
		}
		var claims []*store.Claim
		for _, a := range p.active.all() {
			if !a.completing.Load() { // its handler's transaction may have locked it
				claims = append(claims, a.claim)
			}
		}
		err := p.store.SaveProgress(ctx, claims...)
		if ctx.Err() == nil {
			trouble.Report(err)
		}
		if err != nil {
			p.noteProgress()
		}
	}
}
