package store

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/seq"
)

// The limits of what a signal's spins can keep.
const (
	MaxCheckpointBytes = 256 << 10
	MaxSteps           = 1000
	// MaxStepBytes bounds the results of all of a signal's steps together.
	MaxStepBytes = 1 << 20

	maxStepNameBytes = 128
)

// SaveCheckpoint stores up to 256 KiB of JSON, which the signal's next claim gets as its
// Checkpoint. It returns once that is on a majority, or [ErrClaimLost] to a former owner.
func (s *Store) SaveCheckpoint(ctx context.Context, c *Claim, checkpoint json.RawMessage) error {
	return wrap("save the checkpoint", s.editJournal(ctx, c, savingCheckpoint(checkpoint)))
}

// BeginStep stores that a once step begins now. Until [Store.FinishStep] or
// [Store.AbandonStep], any ending of the claim sends the signal to review, so no later
// claim meets the step half done.
func (s *Store) BeginStep(ctx context.Context, c *Claim, name string) error {
	return wrap("begin a step", s.editJournal(ctx, c, beginningStep(name)))
}

// FinishStep stores a step's result, which every later claim gets among its signal's Steps.
// The step has happened, so a result that cannot be stored is dropped and marked, not refused.
// It takes the Name, Result and ResultDropped of step, and returns the step as it is stored.
func (s *Store) FinishStep(ctx context.Context, c *Claim, step Step) (Step, error) {
	step.Fence, step.FinishedAt = c.fence, s.db.At(time.Now())
	err := s.editJournal(ctx, c, finishingStep(&step))
	return step, wrap("finish a step", err)
}

// AbandonStep stores that a once step which this claim began did not happen, so it may begin again.
func (s *Store) AbandonStep(ctx context.Context, c *Claim, name string) error {
	return wrap("abandon a step", s.editJournal(ctx, c, abandoningStep(name)))
}

// CheckStep returns an [*InvalidError] unless a signal that has this many steps can have one more by this name.
func CheckStep(name string, others int) error {
	switch {
	case name == "":
		return invalid("step", "needs a name")
	case others >= MaxSteps:
		return invalid("steps", "are at their limit of %d, so %.40q cannot run: keep a long loop's place in a checkpoint", MaxSteps, name)
	}
	return checkText("step", name, maxStepNameBytes)
}

func savingCheckpoint(checkpoint json.RawMessage) edit {
	return func(n *notes) (*entry, error) {
		if len(checkpoint) == 0 {
			return nil, invalid("checkpoint", "is required")
		}
		if err := checkJSON("checkpoint", checkpoint, MaxCheckpointBytes); err != nil {
			return nil, err
		}
		n.checkpoint = slices.Clone(checkpoint)
		return &entry{Checkpoint: n.checkpoint}, nil
	}
}

func beginningStep(name string) edit {
	return func(n *notes) (*entry, error) {
		if _, finished := n.step(name); finished {
			return nil, invalid("step", "%q has finished, and cannot begin again", name)
		}
		n.begun = append(n.begunBesides(name), name)
		return nil, CheckStep(name, len(n.steps)+len(n.begun)-1)
	}
}

// finishingStep also sets step to what is stored.
func finishingStep(step *Step) edit {
	given := *step
	return func(n *notes) (*entry, error) {
		if stored, finished := n.step(given.Name); finished {
			*step = stored
			return nil, nil
		}
		*step = Step{Name: given.Name, Once: slices.Contains(n.begun, given.Name), Fence: given.Fence, FinishedAt: given.FinishedAt}
		step.Result, step.ResultDropped = n.fit(given)
		n.begun, n.steps = n.begunBesides(step.Name), append(slices.Clip(n.steps), *step)
		return &entry{Step: step}, CheckStep(step.Name, len(n.steps)-1)
	}
}

func abandoningStep(name string) edit {
	return func(n *notes) (*entry, error) {
		n.begun = n.begunBesides(name)
		return nil, nil
	}
}

func (n *notes) step(name string) (_ Step, finished bool) {
	i := slices.IndexFunc(n.steps, func(step Step) bool { return step.Name == name })
	if i < 0 {
		return Step{}, false
	}
	return n.steps[i], true
}

func (n *notes) begunBesides(name string) []string {
	return slices.DeleteFunc(slices.Clone(n.begun), func(begun string) bool { return begun == name })
}

// fit returns the result of a new step, or why it cannot be stored.
func (n *notes) fit(step Step) (result json.RawMessage, dropped string) {
	if step.ResultDropped != "" {
		return nil, clipTo(step.ResultDropped, maxNameBytes)
	}
	if len(step.Result) == 0 || string(step.Result) == "null" { // there is always room for nothing
		return json.RawMessage("null"), ""
	}
	size := len(step.Result)
	for _, earlier := range n.steps {
		size += len(earlier.Result)
	}
	if size > MaxStepBytes {
		return nil, fmt.Sprintf("the steps' results would come to %d bytes; the limit is %d MiB", size, MaxStepBytes>>20)
	}
	if err := checkJSON("the result", step.Result, MaxStepBytes); err != nil {
		return nil, err.Error()
	}
	return slices.Clone(step.Result), ""
}

// stepsInDoubt is an [ErrStepInDoubt] that names them.
func stepsInDoubt(names ...string) error {
	return fmt.Errorf("%w: %s", ErrStepInDoubt, strings.Join(seq.Map(names, strconv.Quote), ", "))
}

// stepsBegun matches a signal that has a once step which has begun and not ended, or one that has none.
func stepsBegun(some bool) bson.M { return bson.M{"stepsBegun.0": bson.M{"$exists": some}} }
