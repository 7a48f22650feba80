package worker

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/signal-spindle/spindle/internal/spincall"
)

// commandCalls answers what a command asks of its spin through "spindle spin".
type commandCalls struct {
	spin *Spin
	// spinning is the handler's context.
	spinning context.Context
	// snooze is the snooze or the throttle that was last asked for, if any was.
	snooze atomic.Pointer[error]
	// snoozedIn maps a step's name to the snooze that was asked for during a run of it that failed.
	snoozedIn sync.Map
}

// answer is a [spincall.Answerer]. Its context lasts as long as the command does, so one
// that has been told to stop can still save a checkpoint.
func (c *commandCalls) answer(ctx context.Context, req spincall.Request, caller spincall.Caller) spincall.Reply {
	switch req.Verb {
	case spincall.SetOutput:
		return c.setOutput(req.JSON)
	case spincall.DropOutput:
		return c.dropOutput(req.Text)
	case spincall.SaveCheckpoint:
		return replyOf(c.spin.SaveCheckpoint(ctx, json.RawMessage(req.JSON)))
	case spincall.LoadCheckpoint:
		return c.loadCheckpoint()
	case spincall.ReportProgress:
		return replyOf(c.spin.ReportProgress(req.Done, req.Total, req.Text))
	case spincall.Snooze:
		c.snooze.Store(new(Snooze(req.Delay)))
		return spincall.Reply{}
	case spincall.Throttle:
		c.snooze.Store(new(Throttle(req.Delay)))
		return spincall.Reply{}
	case spincall.AskStopping:
		return spincall.Reply{Stopping: c.spinning.Err() != nil || c.spin.active.isDraining()}
	case spincall.Step, spincall.StepOnce:
		return c.step(ctx, req.Text, req.Verb == spincall.StepOnce, caller.Run)
	case spincall.PrintOutputs, spincall.PrintInputs:
		return replyOf(c.printInputs(ctx, caller, req.Verb == spincall.PrintInputs))
	case spincall.FollowUp:
		return replyOf(c.followUp(ctx, caller))
	}
	return replyOf(fmt.Errorf("the worker is of an earlier release, and does not know the call %.40q", req.Verb))
}

func replyOf(err error) spincall.Reply {
	if err == nil {
		return spincall.Reply{}
	}
	return spincall.Reply{Error: err.Error(), Permanent: IsPermanent(err)}
}

// setOutput is [Spin.SetOutput], but tells the command if the output is dropped.
func (c *commandCalls) setOutput(output json.RawMessage) spincall.Reply {
	if a := c.spin.active; a != nil {
		if why := a.claim.SetOutput(output); why != "" {
			return c.dropOutput(why)
		}
	}
	return spincall.Reply{}
}

func (c *commandCalls) dropOutput(why string) spincall.Reply {
	c.spin.dropOutput(why)
	return spincall.Reply{Warning: "the signal will have no output: " + why}
}

func (c *commandCalls) loadCheckpoint() spincall.Reply {
	var checkpoint json.RawMessage
	if err := c.spin.LoadCheckpoint(&checkpoint); err != nil || checkpoint == nil {
		return replyOf(err)
	}
	return spincall.Reply{Stdout: append(checkpoint, '\n')}
}

// trackSnooze returns a function to call when a run of a step has ended. A snooze from a
// run that failed is about that step, and so is void once another run has succeeded.
func (c *commandCalls) trackSnooze(step string) (ended func(failure error)) {
	before := c.snooze.Load()
	return func(failure error) {
		if during := c.snooze.Load(); failure != nil && during != before {
			c.snoozedIn.Store(step, during)
		} else if void, ok := c.snoozedIn.Load(step); ok && failure == nil {
			c.snooze.CompareAndSwap(void.(*error), nil)
		}
	}
}

// withSnooze returns what the spin comes to, given what the command's exit alone would.
// A snooze says that nothing happened, so it gives way to a kill, and to a failure for good.
func (c *commandCalls) withSnooze(exit error) error {
	snooze := c.snooze.Load()
	if snooze == nil || IsUncertain(exit) || IsPermanent(exit) {
		return exit
	}
	return *snooze
}
