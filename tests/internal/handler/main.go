// Handler is the command that the tests give to `spindle worker`. It follows the
// script in its payload, and records the spin:
//
//	handler LEDGER WORKER
//
// It is also the command of its own steps:
//
//	handler --step LEDGER TASK
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strconv"
	"syscall"

	"github.com/signal-spindle/spindle/tests/internal/ledger"
)

const stepFlag = "--step"

func main() {
	run := perform
	if os.Args[1] == stepFlag {
		run = work
	}
	outcome, err := run()
	switch {
	case err != nil:
		fmt.Fprintln(os.Stderr, err)
		os.Exit(2)
	case outcome == ledger.Doomed:
		os.Exit(65)
	case outcome != ledger.Succeeded: // a snooze too, which then is a failure if the worker did not hear of it
		os.Exit(1)
	}
}

func perform() (ledger.Outcome, error) {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	payload, payloadErr := io.ReadAll(os.Stdin)
	fence, fenceErr := strconv.ParseInt(os.Getenv("SIGNAL_FENCE"), 10, 64)
	attempt, attemptErr := strconv.Atoi(os.Getenv("SIGNAL_ATTEMPT"))
	self, selfErr := os.Executable()
	if err := errors.Join(payloadErr, fenceErr, attemptErr, selfErr); err != nil {
		return "", err
	}
	book := ledger.Ledger(os.Args[1])
	return book.Perform(ctx, ledger.Task{
		Worker: os.Args[2], Signal: os.Getenv("SIGNAL_ID"), Queue: os.Getenv("SIGNAL_QUEUE"),
		Target: os.Getenv("SIGNAL_TARGET"), Fence: fence, Attempt: attempt, Payload: payload, Keeper: keeper{self, book},
	})
}

// work dies of SIGTERM, as most commands do, which leaves a once step in doubt.
func work() (ledger.Outcome, error) {
	var step ledger.StepTask
	if err := json.Unmarshal([]byte(os.Args[3]), &step); err != nil {
		return "", err
	}
	result, err := ledger.Ledger(os.Args[2]).Work(context.Background(), step)
	if errors.Is(err, ledger.ErrUnsure) {
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		select {}
	}
	if err != nil {
		return "", err
	}
	_, err = fmt.Println(result.Text())
	return ledger.Succeeded, err
}
