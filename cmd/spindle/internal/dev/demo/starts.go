package demo

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/signal-spindle/spindle/store"
)

// These scenes follow the tally. Each leaves something behind for the console to show.

func (d *demo) schedule(ctx context.Context) error {
	fmt.Fprint(d.Stdout, "\nSpindle also decides when work may start.\n\n")
	const name = "health-check"
	schedule := store.Schedule{Name: name, Every: 4 * time.Second, Request: store.Request{Queue: queue, Kind: name}}
	err := d.act(ctx, store.Decision{Action: store.ActionSetSchedule, Schedule: schedule})
	if err != nil {
		return err
	}
	d.say("SCHEDULED %s every 4s.", name)
	err = d.until(ctx, "the schedule's first run", func() bool {
		return len(d.where(func(s store.Signal) bool { return s.Schedule == name && s.Phase == store.Completed })) > 0
	})
	if err != nil {
		return err
	}
	if err := d.act(ctx, store.Decision{Action: store.ActionPauseSchedule, Schedule: schedule, Reason: "one run is enough to show"}); err != nil {
		return err
	}
	d.say("Paused the schedule.")
	return nil
}

func (d *demo) approval(ctx context.Context) error {
	ids, err := d.submitAll(ctx, store.Request{NeedsApproval: true, Payload: json.RawMessage(`{"promote": "replica-2"}`)}, "failover/db-1", "failover/db-2")
	if err != nil {
		return err
	}
	err = d.until(ctx, "both to await approval", func() bool { return d.isIn(ids[0], store.Waiting) && d.isIn(ids[1], store.Waiting) })
	if err != nil {
		return err
	}
	d.say("Sent failover/db-1 and failover/db-2, which await approval.")
	err = d.act(ctx, store.Decision{Action: store.ActionApprove, Filter: store.Filter{IDs: ids[:1]}, Reason: "its replica has caught up"})
	if err != nil {
		return err
	}
	d.say("APPROVED failover/db-1.")
	err = d.until(ctx, "the approved one, and no other, to run", func() bool { return d.isIn(ids[0], store.Completed) && d.isIn(ids[1], store.Waiting) })
	if err == nil {
		d.detail("failover/db-2 still waits.")
	}
	return err
}

func (d *demo) limit(ctx context.Context) error {
	st := d.stack.Store
	limits := store.Limits{GroupRate: store.Pace{Starts: 1, Per: time.Hour}}
	if err := d.act(ctx, store.Decision{Action: store.ActionSetLimits, Queues: []string{queue}, Limits: limits, Reason: "exports are heavy"}); err != nil {
		return err
	}
	d.say("LIMITED each group to one start an hour, and sent two exports for acme and one for globex.")
	_, acmeErr := d.submitAll(ctx, store.Request{Group: "acme"}, "export/acme-1", "export/acme-2")
	_, globexErr := d.submitAll(ctx, store.Request{Group: "globex"}, "export/globex-1")
	if err := errors.Join(acmeErr, globexErr); err != nil {
		return err
	}
	var left []store.Signal
	var reason string
	var reasonErr error
	err := d.until(ctx, "one export of each group to run", func() bool {
		left = d.where(func(s store.Signal) bool { return s.Group != "" && s.Phase != store.Completed })
		if len(left) == 1 {
			reason, reasonErr = st.HeldBack(ctx, left[0])
		}
		return reason != ""
	})
	if err != nil {
		return errors.Join(err, reasonErr)
	}
	d.say("HELD BACK %s: %s.", left[0].Fingerprint, reason)
	return nil
}

// act plays the operator.
func (d *demo) act(ctx context.Context, decision store.Decision) error {
	decision.Actor = "demo"
	_, err := d.stack.Store.Act(ctx, decision)
	return err
}

// submitAll submits request once with each fingerprint, and returns the ids.
func (d *demo) submitAll(ctx context.Context, request store.Request, fingerprints ...string) (ids []string, err error) {
	request.Queue = queue
	for _, request.Fingerprint = range fingerprints {
		result, err := d.stack.Store.Submit(ctx, request)
		if err != nil {
			return nil, err
		}
		ids = append(ids, result.ID)
	}
	return ids, nil
}

func (d *demo) isIn(id string, phase store.Phase) bool {
	return len(d.where(func(s store.Signal) bool { return s.ID == id && s.Phase == phase })) == 1
}
