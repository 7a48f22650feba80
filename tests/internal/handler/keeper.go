package main

import (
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

// spin runs `spindle spin`, and returns the mark that it prints, if any. It takes no
// context, since the worker signals the handler's whole tree.
func (k keeper) spin(args ...string) (ledger.Mark, error) {
	cmd := exec.Command(filepath.Join(filepath.Dir(k.self), "spindle"), append([]string{"spin"}, args...)...)
	cmd.Stderr = os.Stderr
	printed, err := cmd.Output()
	if err != nil {
		return ledger.Mark{}, err
	}
	return ledger.ParseMark(string(printed))
}
