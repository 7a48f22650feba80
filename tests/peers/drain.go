package main

import (
	"context"
	"fmt"
	"runtime/debug"
	"sync"
	"time"
)

const (
	slots     = 256
	fillChunk = 1000
)

// payload returns 100 bytes of JSON, which differ from job to job. agenda/drain.js makes the same.
func payload(i int) []byte { return fmt.Appendf(nil, `{"pad":"%090d"}`, i) }

// A tally records the calls of a handler, by job.
type tally[ID comparable] struct {
	want int
	all  chan struct{} // closed once every job has been handled

	mu      sync.Mutex
	handled map[ID]bool
	repeats int
}

func newTally[ID comparable](jobs int) *tally[ID] {
	return &tally[ID]{want: jobs, all: make(chan struct{}), handled: make(map[ID]bool, jobs)}
}

func (t *tally[ID]) record(id ID) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.handled[id] {
		t.repeats++
		return
	}
	t.handled[id] = true
	if len(t.handled) == t.want {
		close(t.all)
	}
}

// rate starts a worker, and times it until every job has been handled and the database has none running.
func (t *tally[ID]) rate(ctx context.Context, start func() error, anyRunning func() (bool, error)) (float64, error) {
	began := time.Now()
	if err := start(); err != nil {
		return 0, err
	}
	select {
	case <-t.all:
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	for {
		running, err := anyRunning()
		if err != nil || !running {
			return float64(t.want) / time.Since(began).Seconds(), err
		}
		time.Sleep(2 * time.Millisecond)
	}
}

// verify is given the number of jobs that the database shows as completed at their first attempt.
func (t *tally[ID]) verify(completed int) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if completed != t.want || t.repeats > 0 {
		return fmt.Errorf("of %d jobs, %d were completed at the first attempt, and there were %d repeats", t.want, completed, t.repeats)
	}
	return nil
}

// versionOf returns the version of a module that this program was built with.
func versionOf(module string) string {
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, dep := range build.Deps {
			if dep.Path == module {
				return dep.Version
			}
		}
	}
	return "of an unknown version"
}
