package ledger

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"
)

// An Act is one thing that a spin does with what Spindle keeps for it.
type Act struct {
	Do Verb
	// Lasts is how long a step, a snooze or a throttle takes, or the pause after a checkpoint.
	Lasts time.Duration `json:",omitempty"`
	// Until is the last fence at which a step fails, or a snooze or a throttle is asked for.
	Until int64 `json:",omitempty"`
	// Unsure makes those failures [ErrUnsure].
	Unsure bool `json:",omitempty"`
}

// A Verb is a sort of act.
type Verb string

// The verbs.
const (
	Step       Verb = "step"
	StepOnce   Verb = "once"
	Checkpoint Verb = "checkpoint"
	Snooze     Verb = "snooze"
	Throttle   Verb = "throttle"
	Output     Verb = "output"
	Inputs     Verb = "inputs"
	FollowUp   Verb = "follow up"
)

// A Mark names one act of one spin. It is what that act stores, so
// whatever Spindle gives back says where it came from.
type Mark struct {
	Signal string
	Fence  int64
	Act    int
}

// Text returns m as JSON.
func (m Mark) Text() string {
	text, _ := json.Marshal(m) // text and numbers cannot fail
	return string(text)
}

// ParseMark undoes [Mark.Text]. It returns the zero mark for blank text.
func ParseMark(text string) (m Mark, err error) {
	if strings.TrimSpace(text) != "" {
		err = json.Unmarshal([]byte(text), &m)
	}
	return m, err
}

// Before reports whether m comes earlier in its signal's life than other.
func (m Mark) Before(other Mark) bool {
	return m.Fence < other.Fence || m.Fence == other.Fence && m.Act < other.Act
}

// An Event is something that a handler did, or was told, inside a spin.
type Event struct {
	// At is the act in which it happened.
	At   Mark
	What Happening
	Step string `json:",omitempty"`
	Once bool   `json:",omitempty"`
	// Got is what Spindle gave back. It is zero for nothing, or null.
	Got Mark `json:",omitzero"`
	// Inputs is what it gave for those.
	Inputs []Input `json:",omitempty"`
}

// A Happening is a sort of event.
type Happening string

// The happenings. Those of a step's own work are recorded by that work, and the others once Spindle has answered.
const (
	StepBegan        Happening = "step began"
	StepFailed       Happening = "step failed" // ordinarily, which says that it did not happen
	StepConfirmed    Happening = "step confirmed"
	CheckpointLoaded Happening = "checkpoint loaded"
	CheckpointSaved  Happening = "checkpoint saved"
	OutputSet        Happening = "output set"
	InputsRead       Happening = "inputs read"
	FollowedUp       Happening = "follow-ups added"
)

// A Keeper is a handler's way to Spindle: package worker, or `spindle spin`.
type Keeper interface {
	// Step returns the step's result. If the step is to run, it calls [Ledger.Work].
	Step(ctx context.Context, step StepTask) (Mark, error)
	LoadCheckpoint() (Mark, error)
	SaveCheckpoint(ctx context.Context, checkpoint Mark) error
	SetOutput(output Mark) error
	Snooze(delay time.Duration) error
	Throttle(delay time.Duration) error
	Inputs(ctx context.Context) ([]Input, error)
	FollowUp(ctx context.Context, sequels []Sequel) error
}

// A StepTask is one run of a step.
type StepTask struct {
	Act
	At Mark
}

// Name is the same in each spin of the signal.
func (s StepTask) Name() string { return fmt.Sprint(s.Do, "-", s.At.Act) }

// Once reports whether it is a once step.
func (s StepTask) Once() bool { return s.Do == StepOnce }

func (s StepTask) event(what Happening, got Mark) Event {
	return Event{At: s.At, What: what, Step: s.Name(), Once: s.Once(), Got: got}
}

// ErrUnsure is the failure of a step that may have happened all the same.
var ErrUnsure = errors.New("the step's outcome is unknown, as its script says")

// Work does a step's own work, and returns its result.
func (l Ledger) Work(ctx context.Context, step StepTask) (Mark, error) {
	if err := l.record(step.event(StepBegan, Mark{})); err != nil {
		return Mark{}, err
	}
	if err := pause(ctx, step.Lasts); err != nil {
		return Mark{}, err
	}
	switch {
	case step.At.Fence > step.Until:
		return step.At, nil
	case step.Unsure:
		return Mark{}, ErrUnsure
	}
	return Mark{}, errors.Join(errors.New("the step failed, as its script says"), l.record(step.event(StepFailed, Mark{})))
}

var errSnoozed = errors.New("snoozed")

// followPlan stops at the first act that fails or snoozes.
func (l Ledger) followPlan(ctx context.Context, task Task, plan []Act) error {
	for i, act := range plan {
		if err := l.act(ctx, task.Keeper, act, Mark{task.Signal, task.Fence, i}); err != nil {
			return err
		}
	}
	return nil
}

func (l Ledger) act(ctx context.Context, keeper Keeper, act Act, at Mark) error {
	switch act.Do {
	case Step, StepOnce:
		step := StepTask{act, at}
		result, err := keeper.Step(ctx, step)
		if err != nil {
			return err
		}
		return l.record(step.event(StepConfirmed, result))
	case Checkpoint:
		if err := l.replaceCheckpoint(ctx, keeper, at); err != nil {
			return err
		}
		return pause(ctx, act.Lasts)
	case Snooze, Throttle:
		if at.Fence > act.Until {
			return nil
		}
		putOff := keeper.Snooze
		if act.Do == Throttle {
			putOff = keeper.Throttle
		}
		return errors.Join(errSnoozed, putOff(act.Lasts)) // a call that fails may have been heard
	case Inputs:
		return l.readInputs(ctx, keeper, at)
	case FollowUp:
		return l.followUp(ctx, keeper, at)
	case Output:
		if err := keeper.SetOutput(at); err != nil {
			return err
		}
		return l.record(Event{At: at, What: OutputSet})
	}
	return fmt.Errorf("there is no act %q", act.Do)
}

func (l Ledger) replaceCheckpoint(ctx context.Context, keeper Keeper, at Mark) error {
	last, err := keeper.LoadCheckpoint()
	if err != nil {
		return err
	}
	if err := l.record(Event{At: at, What: CheckpointLoaded, Got: last}); err != nil {
		return err
	}
	if err := keeper.SaveCheckpoint(ctx, at); err != nil {
		return err
	}
	return l.record(Event{At: at, What: CheckpointSaved})
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}
