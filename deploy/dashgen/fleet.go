package main

import (
	"github.com/grafana/grafana-foundation-sdk/go/units"
)

func fleet() *boardBuilder {
	return board("spindle-fleet", "Fleet", "What Spindle's workers are doing, and what waits for them.").
		WithPanel(figure("Workers", "Worker processes that Prometheus reaches."+allQueues,
			`count(spindle_slots{state="free"})`).NoValue("0")).
		WithPanel(figure("Distributors", "One leads, and any others stand by.",
			`count(spindle_leader)`).NoValue("0")).
		WithPanel(figure("Pending", "Signals that wait for their time, their target or a worker.",
			`sum(max by (queue) (spindle_signals{queue=~"$queue", phase="Pending"}))`)).
		WithPanel(figure("Blocked", "Fingerprints that keep failing.",
			`sum(max by (queue) (spindle_signals{queue=~"$queue", phase="Blocked"}))`).Thresholds(redFrom(1))).
		WithPanel(graph("Throughput", units.OpsPerSecond, "Claims made, and how they ended.",
			query{`sum(rate(spindle_claims_total{queue=~"$queue"}[$__rate_interval]))`, "claimed"},
			query{`sum by (outcome) (rate(spindle_spins_total{queue=~"$queue"}[$__rate_interval]))`, "{{outcome}}"})).
		WithPanel(graph("Slots", units.Short, "With none free, add workers. A stuck slot is held by a handler that ignores its cancellation."+allQueues,
			query{`sum by (state) (spindle_slots)`, "{{state}}"}).Stacking(stacked())).
		WithPanel(graph("Depth by phase: active", units.Short, "Signals that have yet to finish.",
			depth("Pending|Processing|Blocked|Waiting")).Span(8).Stacking(stacked())).
		WithPanel(graph("Depth by phase: finished", units.Short, "Finished signals that have yet to expire.",
			depth("Completed|Failed|Timeout|Cancelled")).Span(8)).
		WithPanel(graph("Oldest pending", units.Seconds, "How long the oldest due signal has waited.",
			query{`max by (queue) (spindle_oldest_pending_seconds{queue=~"$queue"})`, "{{queue}}"}).Span(8)).
		WithPanel(graph("Wait time", units.Seconds, "From a signal falling due to its claim."+allQueues,
			quantiles("spindle_wait_seconds")...)).
		WithPanel(graph("Spin time", units.Seconds, "Time spent in the handler."+allQueues,
			quantiles("spindle_spin_seconds")...)).
		WithPanel(graph("Submissions and duplicates", units.OpsPerSecond, "Those that came through a gateway.",
			query{`sum by (status) (rate(spindle_submissions_total{queue=~"$queue"}[$__rate_interval]))`, "{{status}}"}).Stacking(stacked())).
		WithPanel(graph("Storms", units.OpsPerMinute, "Signals that a gateway newly marked as a storm."+allQueues,
			query{`60 * sum(rate(spindle_storms_total[$__rate_interval]))`, "storms"})).
		WithPanel(graph("Lock success", units.OpsPerSecond, "Tries to take a lease lock. A distributor on standby finds the leader's lock held, which is normal."+allQueues,
			query{`sum by (result) (rate(spindle_lock_attempts_total[$__rate_interval]))`, "{{result}}"}).Stacking(stacked())).
		WithPanel(graph("Lock waits", units.Seconds, "From asking for a lease lock to holding it. Empty while none is taken."+allQueues,
			quantiles("spindle_lock_wait_seconds")...))
}

func depth(phases string) query {
	return query{`sum by (phase) (max by (queue, phase) (spindle_signals{queue=~"$queue", phase=~"` + phases + `"}))`, "{{phase}}"}
}
