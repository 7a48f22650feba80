package demo

import (
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strconv"
	"syscall"
	"time"

	"github.com/signal-spindle/spindle/internal/procgroup"
)

// A fleet is worker processes, none of which can outlive this one.
type fleet struct {
	program string
	env     []string
	stderr  io.Writer
	living  map[string]*process
}

type process struct {
	group *procgroup.Group
	// err may be read once done is closed.
	done chan struct{}
	err  error
}

func (f *fleet) start(id string, spin time.Duration) (pid int, err error) {
	cmd := exec.Command(f.program, "worker", "--id", id, "--queue", queue,
		"--concurrency", strconv.Itoa(slots), "--simulate", spin.String(), "--drain", "0s")
	cmd.Env, cmd.Stderr = f.env, f.stderr
	group, err := procgroup.Start(cmd)
	if err != nil {
		return 0, fmt.Errorf("start %s: %w", id, err)
	}
	p := &process{group: group, done: make(chan struct{})}
	go func() {
		defer close(p.done)
		p.err = cmd.Wait()
	}()
	if f.living == nil {
		f.living = map[string]*process{}
	}
	f.living[id] = p
	return cmd.Process.Pid, nil
}

// check fails if a worker has exited without being told to.
func (f *fleet) check() error {
	for id, p := range f.living {
		select {
		case <-p.done:
			return errors.Join(fmt.Errorf("%s exited by itself", id), p.err)
		default:
		}
	}
	return nil
}

func (f *fleet) kill(id string) error {
	if err := f.check(); err != nil {
		return err
	}
	p := f.living[id]
	delete(f.living, id)
	p.group.Kill()
	<-p.done
	return nil
}

// stop ends the workers, by force if they linger.
func (f *fleet) stop() (err error) {
	for _, p := range f.living {
		p.group.Signal(syscall.SIGTERM)
	}
	for id, p := range f.living {
		select {
		case <-p.done:
		case <-time.After(10 * time.Second):
			err = errors.Join(err, fmt.Errorf("%s did not stop, and was killed", id))
		}
		p.group.Kill()
		<-p.done
	}
	return err
}
