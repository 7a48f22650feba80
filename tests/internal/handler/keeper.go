package main

import (
	"bytes"
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/signal-spindle/spindle/tests/internal/ledger"
)

// A keeper reaches Spindle as a shell script does, by the binary that was built beside this one.
type keeper struct {
	self string
	book ledger.Ledger
}

func (k keeper) Step(_ context.Context, step ledger.StepTask) (ledger.Mark, error) {
	task, err := json.Marshal(step)
	if err != nil {
		return ledger.Mark{}, err
	}
	args := []string{"step"}
	if step.Once() {
		args = append(args, "--once")
	}
	return k.spin(append(args, step.Name(), "--", k.self, stepFlag, string(k.book), string(task))...)
}

func (k keeper) LoadCheckpoint() (ledger.Mark, error) { return k.spin("checkpoint") }

func (k keeper) SaveCheckpoint(_ context.Context, checkpoint ledger.Mark) error {
	_, err := k.spin("checkpoint", checkpoint.Text())
	return err
}

func (k keeper) SetOutput(output ledger.Mark) error {
	_, err := k.spin("output", output.Text())
	return err
}

func (k keeper) Snooze(delay time.Duration) error {
	_, err := k.spin("snooze", delay.String())
	return err
}

func (k keeper) Throttle(delay time.Duration) error {
	_, err := k.spin("throttle", delay.String())
	return err
}

func (k keeper) Inputs(context.Context) (inputs []ledger.Input, _ error) {
	printed, err := k.call(nil, "inputs", "--json")
	if err != nil {
		return nil, err
	}
	for line := range bytes.Lines(printed) {
		var input struct {
			ID     string
			Output ledger.Mark
		}
		if err := json.Unmarshal(line, &input); err != nil {
			return nil, err
		}
		inputs = append(inputs, ledger.Input{Signal: input.ID, Output: input.Output})
	}
	return inputs, nil
}

func (k keeper) FollowUp(_ context.Context, sequels []ledger.Sequel) error {
	records, err := json.Marshal(sequels)
	if err == nil {
		_, err = k.call(records, "follow-up", "--queue", os.Getenv("SIGNAL_QUEUE"), "-")
	}
	return err
}

// spin returns the mark that `spindle spin` prints, if any.
func (k keeper) spin(args ...string) (ledger.Mark, error) {
	printed, err := k.call(nil, args...)
	if err != nil {
		return ledger.Mark{}, err
	}
	return ledger.ParseMark(string(printed))
}

// call runs `spindle spin`. It takes no context, since the worker signals the handler's whole tree.
func (k keeper) call(stdin []byte, args ...string) ([]byte, error) {
	cmd := exec.Command(filepath.Join(filepath.Dir(k.self), "spindle"), append([]string{"spin"}, args...)...)
	cmd.Stdin, cmd.Stderr = bytes.NewReader(stdin), os.Stderr
	return cmd.Output()
}
