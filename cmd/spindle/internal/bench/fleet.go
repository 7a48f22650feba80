package bench

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

// A fleet is the worker processes of one drain, and the record of what they spun.
type fleet struct {
	inputs  []io.WriteCloser
	readers errgroup.Group
	// done gets a value when every signal has spun, or a process has ended.
	done chan struct{}

	mu        sync.Mutex
	want      int // spins in all
	spinsEach int
	spun      map[string]int // by signal
	spins     int
	surplus   int
	cancelled int
	memoryKiB int
}

// startFleet returns when every process is connected, and is waiting to be told to begin.
func startFleet(ctx context.Context, argv []string, d drain, o order) (*fleet, error) {
	f := &fleet{want: d.spins(), spinsEach: d.handling.spinsEach(), spun: make(map[string]int, d.signals), done: make(chan struct{}, d.processes+1)}
	for range d.processes {
		if err := f.startProcess(ctx, argv, o); err != nil {
			_, stopErr := f.stop()
			return nil, cmp.Or(stopErr, err)
		}
	}
	return f, nil
}

func (f *fleet) startProcess(ctx context.Context, argv []string, o order) error {
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	in, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	out, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	f.inputs = append(f.inputs, in)
	err = json.NewEncoder(in).Encode(o)
	lines := bufio.NewScanner(out)
	if err == nil && (!lines.Scan() || lines.Text() != readyLine) {
		err = errors.New("a worker did not start")
	}
	f.readers.Go(func() error {
		for lines.Scan() {
			f.record(lines.Text())
		}
		f.done <- struct{}{}
		if err := cmd.Wait(); err != nil {
			return cmp.Or(ctx.Err(), fmt.Errorf("a worker failed: %w: %s", err, &stderr))
		}
		return nil
	})
	return err
}

func (f *fleet) record(line string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if text, ok := strings.CutPrefix(line, memoryLine); ok {
		kib, _ := strconv.Atoi(text)
		f.memoryKiB = max(f.memoryKiB, kib)
		return
	}
	if line == cancelledLine {
		f.cancelled++
		return
	}
	if f.spun[line] == f.spinsEach {
		f.surplus++
		return
	}
	f.spun[line]++
	f.spins++
	if f.spins == f.want {
		f.done <- struct{}{}
	}
}

func (f *fleet) count() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.spins
}

// stallLimit is how long a drain may go without a spin.
const stallLimit = time.Minute

// spinAll starts the pools, and waits for every signal to have spun.
func (f *fleet) spinAll(ctx context.Context, say func(string, ...any)) error {
	for _, in := range f.inputs {
		if _, err := fmt.Fprintln(in); err != nil {
			return err
		}
	}
	for last, moved := 0, time.Now(); time.Since(moved) < stallLimit; {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-f.done:
			if n := f.count(); n < f.want {
				return fmt.Errorf("a worker ended after %d of %d spins", n, f.want)
			}
			return nil
		case <-time.After(5 * time.Second):
			if n := f.count(); n > last {
				last, moved = n, time.Now()
				say("  %d%%", 100*n/f.want)
			}
		}
	}
	return fmt.Errorf("stalled after %d of %d spins", f.count(), f.want)
}

// stop ends the processes, and fails if any signal has spun too often.
func (f *fleet) stop() (memoryMiB float64, err error) {
	for _, in := range f.inputs {
		in.Close()
	}
	err = f.readers.Wait()
	if err == nil && f.surplus > 0 {
		err = fmt.Errorf("%d spins were of a signal that had spun already", f.surplus)
	}
	return float64(f.memoryKiB) / 1024, err
}
