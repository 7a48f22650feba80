package console

import (
	"context"
	"sync"
	"time"
)

// doubleClick is how long after its answer a form that comes again is taken for the same press.
const doubleClick = time.Second

// An action carries out a form, and returns what answers it.
type action func(*visit) (answer, error)

// An answer tells a visit what an action did.
type answer func(*visit)

// once carries out an action, unless it is the second half of a double click. That gets
// the answer of the first, for which the browser has stopped waiting.
func once(act action) handler {
	return func(v *visit) error {
		run := func() (reply answer, err error) {
			begun := false
			err = admitted(actionTimeout, func(v *visit) (err error) {
				begun = true
				reply, err = act(v)
				return err
			})(v)
			if !begun {
				err = v.notBegun(err)
			}
			return reply, err
		}
		if v.fromBrowser() {
			v.ctx = context.WithoutCancel(v.ctx)
			run = v.repeats.share(sender{v.who.Name, v.session}, v.r.URL.Path+"?"+v.r.Form.Encode(), run)
		}
		reply, err := run()
		if err == nil {
			reply(v)
		}
		return err
	}
}

// repeats has the latest form of each sender, while it could be repeated by mistake.
type repeats struct {
	mu     sync.Mutex
	latest map[sender]*posting
}

type sender struct{ name, session string }

type posting struct {
	form string
	run  func() (answer, error)
}

// share returns what to call in place of run. If the sender's latest form is the same, that gives its result.
func (r *repeats) share(from sender, form string, run func() (answer, error)) func() (answer, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if p := r.latest[from]; p != nil && p.form == form {
		return p.run
	}
	p := &posting{form: form}
	p.run = sync.OnceValues(func() (reply answer, err error) {
		defer func() {
			if reply == nil { // it failed, and may be tried again at once
				r.forget(from, p)
			} else {
				time.AfterFunc(doubleClick, func() { r.forget(from, p) })
			}
		}()
		return run()
	})
	if r.latest == nil {
		r.latest = map[sender]*posting{}
	}
	r.latest[from] = p
	return p.run
}

func (r *repeats) forget(from sender, p *posting) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.latest[from] == p {
		delete(r.latest, from)
	}
}
