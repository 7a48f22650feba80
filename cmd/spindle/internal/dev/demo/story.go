package demo

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/signal-spindle/spindle/cmd/spindle/internal/monitor"
	"github.com/signal-spindle/spindle/cmd/spindle/internal/render"
	"github.com/signal-spindle/spindle/cmd/spindle/internal/send"
	"github.com/signal-spindle/spindle/examples"
	"github.com/signal-spindle/spindle/internal/text"
	"github.com/signal-spindle/spindle/store"
)

const (
	queue  = "demo"
	victim = "worker-1"
	slots  = 2
)

func (d *demo) submit(ctx context.Context) error {
	defaults := store.Timing{}.WithDefaults()
	fmt.Fprintf(d.Stdout, "Timings are shortened: a heartbeat every %v and reclaim after %v, not %v and %v.\nSpins are simulated; all else is real.\n\n",
		d.settings.Heartbeat, d.settings.ReclaimAfter, defaults.Heartbeat, defaults.ReclaimAfter)

	var tally send.Tally
	err := send.Stream(ctx, d.stack.Store, strings.NewReader(examples.Signals), store.Request{Queue: queue}, func(results []send.Result) {
		for _, result := range results {
			tally.Add(result)
		}
	})
	if err != nil {
		return err
	}
	if tally.Refused > 0 {
		return errors.New(tally.String())
	}
	d.records, d.created = tally.Stored(), tally.Created
	d.say("Sent the %d records of examples/signals.jsonl.", d.records)
	d.detail("They make %d signals; %d are duplicates, which are only counted.", tally.Created, tally.Duplicates)
	return nil
}

// startFleet starts the victim first, and with spins that outlast the demo, so
// that it surely holds the two most urgent signals when it is killed.
func (d *demo) startFleet(ctx context.Context) error {
	pid, err := d.fleet.start(victim, time.Hour)
	if err != nil {
		return err
	}
	d.say("Started %s (pid %d).", victim, pid)
	err = d.until(ctx, victim+" to begin its spins", func() bool {
		d.lost = d.where(func(s store.Signal) bool { return s.Phase == store.Processing && s.Acknowledged })
		return len(d.lost) == slots
	})
	if err != nil {
		return err
	}
	for _, s := range d.lost {
		d.detail("It begins a long spin on %s.", describe(s))
	}
	for _, id := range []string{"worker-2", "worker-3"} {
		pid, err = d.fleet.start(id, time.Second)
		if err != nil {
			return err
		}
		d.say("Started %s (pid %d).", id, pid)
	}
	return d.until(ctx, "the first completions", func() bool { return len(d.told) >= 3 })
}

func (d *demo) kill(ctx context.Context) error {
	if err := d.fleet.kill(victim); err != nil {
		return err
	}
	d.say("KILLED %s with SIGKILL, in the middle of %s.", victim, text.Count(len(d.lost), "spin"))
	d.detail("Its claims stand until they have had no heartbeat for %v.", d.settings.ReclaimAfter)

	var reclaimed []store.Signal
	err := d.until(ctx, "the claims of "+victim+" to be reclaimed", func() bool {
		reclaimed = d.where(func(s store.Signal) bool { return d.wasLost(s) && slices.ContainsFunc(s.History, isReclaim) })
		return len(reclaimed) == len(d.lost)
	})
	if err != nil {
		return err
	}
	d.say("RECLAIMED %s from %s.", text.Count(len(reclaimed), "claim"), victim)
	for _, s := range reclaimed {
		if s.RequiresManualReview {
			d.detail("%s must not run twice, so it awaits review.", s.Fingerprint)
		} else {
			d.detail("%s goes back to the queue.", s.Fingerprint)
		}
	}
	return nil
}

func (d *demo) wasLost(s store.Signal) bool {
	return slices.ContainsFunc(d.lost, func(lost store.Signal) bool { return lost.ID == s.ID })
}

func isReclaim(a store.Attempt) bool {
	return a.Outcome == store.OutcomeReclaimed && a.Worker == victim
}

func (d *demo) alert(ctx context.Context) error {
	url, label := d.stack.MetricsURL+"/metrics", `{queue="`+queue+`"}`
	var lines []string
	var scrapeErr error
	err := d.until(ctx, "the reclaim alert", func() bool {
		var page []byte
		page, scrapeErr = monitor.Get(ctx, url)
		lines = strings.Split(string(page), "\n")
		return slices.Contains(lines, "spindle_reclaim_alert"+label+" 1")
	})
	if err != nil {
		return errors.Join(err, scrapeErr)
	}
	d.say("ALERT ON: over %g%% of claims were reclaimed.", 100*d.settings.ReclaimAlert)
	d.detail("From %s:", url)
	for _, line := range lines {
		switch name, _, _ := strings.Cut(line, "{"); name {
		case "spindle_reclaim_alert", "spindle_reclaim_ratio", "spindle_recent_reclaims":
			d.detail("%s", line)
		}
	}
	return nil
}

func (d *demo) finish(ctx context.Context) error {
	return d.until(ctx, "every signal to end", func() bool {
		return len(d.where(func(s store.Signal) bool { return !s.Phase.Terminal() })) == 0
	})
}

func (d *demo) tally(ctx context.Context) error {
	if err := d.verify(); err != nil {
		return err
	}
	// Workers store their counts about once a second.
	var stats store.Stats
	var statsErr error
	err := d.until(ctx, "the workers' counts", func() bool {
		stats, statsErr = d.stack.Store.Stats(ctx)
		return len(stats.Queues) == 1 && stats.Queues[0].Ended >= int64(len(d.told)+len(d.lost))
	})
	if err != nil {
		return errors.Join(err, statsErr)
	}
	view := render.StatsView{Width: d.Width}
	q := stats.Queues[0]
	fmt.Fprintf(d.Stdout, "\nThe tally, read from the database:\n\n%s\n%s: %d completed, %d awaiting review, %d lost.\n",
		view.Tables(stats), text.Count(d.created, "signal"), q.Phases[store.Completed], q.AwaitingReview,
		int64(d.created)-q.Phases[store.Completed]-q.AwaitingReview)
	return nil
}

// verify checks each signal's end against the story.
func (d *demo) verify() error {
	occurrences := 0
	for _, s := range d.signals {
		occurrences += int(s.Deduplication.OccurrenceCount)
		phase, attempts := store.Completed, 1
		switch {
		case d.wasLost(s) && s.AtMostOnce:
			phase = store.Timeout
		case d.wasLost(s):
			attempts = 2
		}
		if s.Phase != phase || s.Attempt != attempts || s.RequiresManualReview != (phase == store.Timeout) {
			return fmt.Errorf("%s should be %s after %s, but is:\n%s", s.Fingerprint, phase, text.Count(attempts, "attempt"), render.Signal(s, time.Now()))
		}
	}
	if len(d.signals) != d.created || occurrences != d.records {
		return fmt.Errorf("sent %d signals in %d records, but found %d with %d occurrences", d.created, d.records, len(d.signals), occurrences)
	}
	return nil
}
