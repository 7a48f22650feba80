package check

import (
	"cmp"
	"encoding/json"
	"math"
	"slices"

	"github.com/signal-spindle/spindle/store"
	"github.com/signal-spindle/spindle/tests/internal/ledger"
)

// The rules here order events by their fences, and not by the clock. A frozen
// worker may act late, but what it was told before it froze still stands.

// happened returns a signal's events of one sort, in the order of its life.
func (c *checker) happened(signal *store.Signal, what ledger.Happening) []ledger.Event {
	events := slices.DeleteFunc(slices.Clone(c.events[signal.ID]), func(e ledger.Event) bool { return e.What != what })
	slices.SortStableFunc(events, func(a, b ledger.Event) int { return cmp.Or(cmp.Compare(a.At.Fence, b.At.Fence), a.At.Act-b.At.Act) })
	return events
}

// markIn returns the zero mark for nothing or null, and one of no signal for what is not a mark.
func markIn(stored json.RawMessage) (mark ledger.Mark) {
	var printed string // a step's result is text
	if json.Unmarshal(stored, &printed) == nil {
		stored = json.RawMessage(printed)
	}
	if len(stored) > 0 && json.Unmarshal(stored, &mark) != nil {
		return ledger.Mark{Signal: string(stored)}
	}
	return mark
}

func stepOf(e ledger.Event) string { return e.Step }

// finishedStepsStand checks that a confirmed step is stored with the result that handlers
// were given, that some run of it gave that result, and that no run came after.
func (c *checker) finishedStepsStand(signal *store.Signal) {
	for _, told := range c.happened(signal, ledger.StepConfirmed) {
		if !slices.ContainsFunc(signal.Steps, func(s store.Step) bool { return s.Name == told.Step && markIn(s.Result) == told.Got }) {
			c.violate(StepRepeated, "%+v, which is not among the %d steps stored", told, len(signal.Steps))
		}
	}
	runs := groupBy(c.happened(signal, ledger.StepBegan), stepOf)
	for _, step := range signal.Steps {
		result := markIn(step.Result)
		ran := slices.ContainsFunc(runs[step.Name], func(run ledger.Event) bool { return run.At == result })
		settled := c.retried(signal, step.Fence, step.Fence+1, func(r Retry) bool { return slices.Contains(r.StepsDone, step.Name) })
		if step.Settled && !settled || !step.Settled && !ran {
			c.violate(StepInvented, "%s has %q, with the result %+v", signal.ID, step.Name, result)
		}
		if last := len(runs[step.Name]) - 1; last >= 0 && runs[step.Name][last].At.Fence > step.Fence {
			c.violate(StepRepeated, "%s finished %q at fence %d, and then %+v", signal.ID, step.Name, step.Fence, runs[step.Name][last])
		}
	}
}

// onceStepsBeginOnce allows a further run only after an ordinary failure, or a retry that did not find the step done.
func (c *checker) onceStepsBeginOnce(signal *store.Signal) {
	failures := c.happened(signal, ledger.StepFailed)
	for name, runs := range groupBy(c.happened(signal, ledger.StepBegan), stepOf) {
		for i, later := range runs[1:] {
			earlier := runs[i]
			failed := slices.ContainsFunc(failures, func(e ledger.Event) bool { return e.At == earlier.At })
			allowed := c.retried(signal, earlier.At.Fence, later.At.Fence, func(r Retry) bool { return !slices.Contains(r.StepsDone, name) })
			if later.Once && !failed && !allowed {
				c.violate(BegunTwice, "%+v and %+v", earlier, later)
			}
		}
	}
}

// retried reports whether an operator made such a retry after the claim with the fence from, and before that with to.
func (c *checker) retried(signal *store.Signal, from, to int64, such func(Retry) bool) bool {
	return slices.ContainsFunc(c.retries[signal.ID], func(r Retry) bool { return from <= r.Fence && r.Fence < to && such(r) })
}

// checkpointsAdvance checks each reading of the checkpoint, the database's at the end included. It may
// be newer than the last that was confirmed, since a save can be stored and never answered.
func (c *checker) checkpointsAdvance(signal *store.Signal) {
	saves, loads := c.happened(signal, ledger.CheckpointSaved), c.happened(signal, ledger.CheckpointLoaded)
	final := ledger.Event{At: ledger.Mark{Signal: signal.ID, Fence: math.MaxInt64}, Got: markIn(signal.Checkpoint)}
	var seen ledger.Mark
	for _, load := range append(loads, final) {
		foreign := load.Got != ledger.Mark{} && (load.Got.Signal != signal.ID || !load.Got.Before(load.At))
		stale := slices.ContainsFunc(saves, func(save ledger.Event) bool { return save.At.Before(load.At) && load.Got.Before(save.At) })
		if foreign || stale || load.Got.Before(seen) {
			c.violate(StaleCheckpoint, "%+v, after %+v was read, with these saved: %+v", load, seen, saves)
		}
		seen = load.Got
	}
}

func (c *checker) outputIsTheCompleters(signal *store.Signal) {
	var want ledger.Mark
	for _, set := range c.happened(signal, ledger.OutputSet) {
		if signal.Phase == store.Completed && set.At.Fence == signal.Fence {
			want = set.At
		}
	}
	if markIn(signal.Output) != want || signal.OutputDropped != "" {
		c.violate(WrongOutput, "%s is %s at fence %d, with the output %q (%s), and not %+v",
			signal.ID, signal.Phase, signal.Fence, signal.Output, signal.OutputDropped, want)
	}
}

// keysNameOneSubmission checks that every answer to a key named one signal, that no other signal
// bears the key, and that a signal counts each of its keys once.
func (c *checker) keysNameOneSubmission() {
	named := map[string]string{}
	bind := func(key, signal string) {
		if first, known := named[key]; known && first != signal {
			c.violate(KeyTwice, "%q gave %s and %s", key, first, signal)
		} else if key != "" {
			named[key] = signal
		}
	}
	for _, r := range c.Receipts {
		bind(r.Key, r.Signal)
	}
	for id, signal := range c.signals {
		bind(signal.IdempotencyKey, id)
		if n, keys := signal.Deduplication.OccurrenceCount, submissions(c.receipts[id]); signal.IdempotencyKey != "" && n > keys {
			c.violate(KeyTwice, "%s was given for %d keys, and counts %d", id, keys, n)
		}
	}
}

// submissions counts receipts, but those with the same key as one.
func submissions(receipts []Receipt) (n int64) {
	for key, resends := range groupBy(receipts, func(r Receipt) string { return r.Key }) {
		if key == "" {
			n += int64(len(resends))
		} else {
			n++
		}
	}
	return n
}
