package worker

import (
	"context"
	"errors"
	"sync"

	"github.com/signal-spindle/spindle/store"
)

// steps is what a spin knows of its signal's steps.
type steps struct {
	mu sync.Mutex
	// finished is nil until the spin meets a step.
	finished map[string]store.Step
	// open has the steps that are running, that are in doubt, or whose last write is owed.
	open map[string]bool
	// cutShort has the plain steps whose last run may or may not have had its effect.
	cutShort map[string]bool
	// owed has the writes that an outage held up until the handler had to stop. They come before the spin's ending.
	owed []func(context.Context) error
}

// enter returns a step that has finished. Otherwise it opens the step, or says why that cannot run.
func (s *steps) enter(name string, earlier []store.Step) (_ store.Step, finished bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.finished == nil {
		s.finished, s.open, s.cutShort = map[string]store.Step{}, map[string]bool{}, map[string]bool{}
		for _, step := range earlier {
			s.finished[step.Name] = step
		}
	}
	if step, finished := s.finished[name]; finished {
		return step, true, nil
	}
	if s.open[name] {
		return store.Step{}, false, Uncertain(errors.New("it has begun in this spin, and is not known to have ended"))
	}
	if err := store.CheckStep(name, len(s.finished)+len(s.open)); err != nil {
		return store.Step{}, false, Permanent(err)
	}
	s.open[name] = true
	return store.Step{}, false, nil
}

// leave closes a step, which has finished unless result is nil.
func (s *steps) leave(name string, result *store.Step) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.open, name)
	if result != nil {
		s.finished[name] = *result
		delete(s.cutShort, name)
	}
}

func (s *steps) noteCutShort(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cutShort[name] = true
}

// leaveDoubt reports whether some step of this spin has no known outcome.
func (s *steps) leaveDoubt() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.open)+len(s.cutShort) > 0
}

func (s *steps) owe(write func(context.Context) error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.owed = append(s.owed, write)
}

// settle makes the writes that are owed. It keeps one for which the database does not answer, and returns that error.
func (s *steps) settle(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for ; len(s.owed) > 0; s.owed = s.owed[1:] {
		if err := s.owed[0](ctx); unanswered(err) {
			return err
		}
	}
	return nil
}
