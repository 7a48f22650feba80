package supervisor

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"
)

const (
	// settleFor is how long a process has to finish what it began as the command exited: to leave the group, or to die.
	settleFor = 100 * time.Millisecond
	// outputDelay is how long what a success has left behind may keep its output open.
	outputDelay = time.Second
	// killTakes is how long after SIGKILL a process counts as a survivor.
	killTakes = time.Second
	// lookEvery paces a wait for processes whose end sends the supervisor no signal.
	lookEvery = 20 * time.Millisecond
)

// A run is a job under way.
type run struct {
	*server
	job     *Job
	pid     int
	stdin   *os.File
	outputs []*relay
	tree    tree

	exit   Exit
	exited bool
	// childless says that the supervisor had no child when it last reaped.
	childless bool
	// stopped says that the worker has asked for a stop, and orphaned that it is gone.
	stopped, orphaned bool
	// sweptAt is when the supervisor was last told to terminate.
	sweptAt time.Time
}

// start returns an error only if the command has not begun.
func (s *server) start(job *Job) (_ *run, err error) {
	var pipes [3]struct{ r, w *os.File }
	for i := range pipes {
		var pipeErr error
		pipes[i].r, pipes[i].w, pipeErr = os.Pipe()
		err = cmp.Or(err, pipeErr)
	}
	theirs, ours := []*os.File{pipes[0].r, pipes[1].w, pipes[2].w}, []*os.File{pipes[0].w, pipes[1].r, pipes[2].r}
	defer closeAll(theirs)
	r := &run{server: s, job: job, stdin: ours[0]}
	if err == nil {
		select {
		case <-s.terminated: // it came between commands
		default:
		}
		// The command joins the supervisor's group. As the leader of its own it could not call setsid.
		attr := &syscall.ProcAttr{Env: job.Env, Files: []uintptr{theirs[0].Fd(), theirs[1].Fd(), theirs[2].Fd()}}
		if own, _ := syscall.Getwd(); own != job.Dir { // a folder can be inherited where it cannot be entered
			attr.Dir = job.Dir
		}
		r.pid, err = syscall.ForkExec(job.Path, job.Args, attr)
	}
	if err != nil {
		closeAll(ours)
		return nil, fmt.Errorf("%s: %w", job.Path, err)
	}
	go func() {
		_, _ = r.stdin.Write(job.Stdin) // a command need not read it
		_ = r.stdin.Close()
	}()
	r.outputs = []*relay{
		s.relay(ours[1], func(data []byte) report { return report{Stdout: data} }),
		s.relay(ours[2], func(data []byte) report { return report{Stderr: data} }),
	}
	return r, nil
}

func closeAll(files []*os.File) {
	for _, f := range files {
		_ = f.Close() // which a nil file survives
	}
}

// see sees the run through. Only after a success does any of the tree go on.
func (r *run) see() Exit {
	for !r.exited && !r.stopped && !r.orphaned {
		r.wait(nil)
	}
	succeeded := r.exited && r.exit.Success() && !r.stopped && !r.orphaned
	if succeeded {
		r.clearGroup()
	}
	if !succeeded || r.orphaned { // with no worker, the success will never be stored
		r.endTree()
	}
	r.exit.Retired = !r.gone()
	_ = r.stdin.Close()
	for _, output := range r.outputs {
		output.finish()
	}
	r.exit.Swept = !r.sweptAt.IsZero() || len(r.terminated) > 0
	return r.exit
}

// wait returns when something may have changed, or when tick does.
func (r *run) wait(tick <-chan time.Time) {
	orders := r.orders
	if r.orphaned {
		orders = nil
	}
	select {
	case _, open := <-orders:
		r.stopped, r.orphaned = true, !open
	case <-r.terminated:
		r.sweptAt = time.Now()
	case <-r.childEnded:
	case <-tick:
	}
	r.reap()
}

// reap reports whether any child had ended.
func (r *run) reap() (found bool) {
	r.childless = reap(func(pid int, status syscall.WaitStatus) {
		found = true
		if pid == r.pid && !r.exited {
			r.exited, r.exit.Status = true, status
		}
	})
	return found
}

// waitUntil reports whether done came to hold within limit.
func (r *run) waitUntil(limit time.Duration, done func() bool) bool {
	for deadline := time.Now().Add(limit); !done(); r.wait(time.After(min(lookEvery, time.Until(deadline)))) {
		if !time.Now().Before(deadline) {
			return false
		}
	}
	return true
}

// gone reports whether the whole tree has ended.
func (r *run) gone() bool { return r.childless && (isSubreaper || len(r.tree.members()) == 0) }

// inGroup lists what is running of the tree and has not left the command's group.
func (r *run) inGroup() []process {
	if r.gone() {
		return nil
	}
	return slices.DeleteFunc(r.tree.members(), func(p process) bool { return p.zombie || p.group != os.Getpid() })
}

// groupIsEmpty does not trust a look during which a child ended, since that may have forked first.
func (r *run) groupIsEmpty() bool { return len(r.inGroup()) == 0 && !r.reap() }

// clearGroup kills what a success has left in its group, and spares the daemons.
func (r *run) clearGroup() {
	r.waitUntil(outputDelay, func() bool { return r.orphaned || r.gone() || !slices.ContainsFunc(r.outputs, (*relay).isOpen) })
	if r.waitUntil(settleFor, func() bool { return r.orphaned || r.groupIsEmpty() }) {
		return
	}
	r.exit.Leftovers = namesOf(r.inGroup())
	r.kill(r.inGroup, r.groupIsEmpty)
	r.waitUntil(settleFor, r.gone) // or else a process that is still dying would pass for a daemon
}

// endTree gives the whole tree its grace, and kills what is left of it. With no worker there is no grace.
func (r *run) endTree() {
	over := func() bool { return r.orphaned || r.gone() }
	began := time.Now()
	if !r.stopped && !r.waitUntil(min(settleFor, r.job.Grace), over) {
		r.exit.Leftovers = namesOf(r.tree.members())
	}
	// If the group has just had a SIGTERM, a second would end the steps of its clean-up. The
	// rest of the tree may have had it too, so that gets half of the grace undisturbed.
	swept := !r.stopped && time.Since(r.sweptAt) < time.Second
	if swept {
		r.waitUntil(r.job.Grace/2-time.Since(began), over)
	}
	if !over() {
		members := slices.DeleteFunc(r.tree.members(), func(p process) bool { return swept && p.group == os.Getpid() })
		send(syscall.SIGTERM, members)
		send(syscall.SIGCONT, members)
	}
	r.waitUntil(r.job.Grace-time.Since(began), over)
	r.kill(r.tree.members, r.gone)
}

// kill sends SIGKILL to victims until dead, since one may fork as it is killed. It never gives up.
func (r *run) kill(victims func() []process, dead func() bool) {
	var reporting sync.WaitGroup // a slow reader of the output must not hold the killing up
	defer reporting.Wait()
	every, began := time.Millisecond, time.Now()
	for reported := false; !dead(); r.wait(time.After(every)) {
		left := victims()
		send(syscall.SIGKILL, left)
		if !reported && time.Since(began) > killTakes {
			reporting.Go(func() { r.report(report{Stuck: true, Survivors: namesOf(left)}) })
			reported = true
		}
		every = min(2*every, killTakes/4)
	}
}
