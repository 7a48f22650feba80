package metrics

// These types name a family of metrics, and say what kind it is.
type (
	// A Counter only rises.
	Counter string
	// A Gauge rises and falls.
	Gauge string
	// A Histogram counts durations, in seconds.
	Histogram string
)

// A distributor's metrics. Only the leader publishes the gauges other than Leader.
const (
	Leader             Gauge   = "spindle_leader"
	ClockSteps         Counter = "spindle_clock_steps_total"
	ReclaimStalled     Gauge   = "spindle_reclaim_stalled_seconds"
	Reclaimed          Counter = "spindle_reclaimed_total"
	ReclaimRatio       Gauge   = "spindle_reclaim_ratio"
	ReclaimAlert       Gauge   = "spindle_reclaim_alert"
	RecentReclaims     Gauge   = "spindle_recent_reclaims"
	ReclaimedLastSweep Gauge   = "spindle_reclaimed_last_sweep"
	LastSweep          Gauge   = "spindle_last_sweep_timestamp_seconds"
	Signals            Gauge   = "spindle_signals"
	OldestPending      Gauge   = "spindle_oldest_pending_seconds"
	AwaitingReview     Gauge   = "spindle_awaiting_review"
)

// A distributor's metrics of schedules, approvals and limits. Only the leader publishes the gauges.
const (
	ScheduleTicks    Counter   = "spindle_schedule_ticks_total"
	ScheduleLateness Histogram = "spindle_schedule_lateness_seconds"
	ScheduleOverdue  Gauge     = "spindle_schedule_overdue_seconds"
	AwaitingApproval Gauge     = "spindle_awaiting_approval"
	OldestApproval   Gauge     = "spindle_oldest_approval_seconds"
	Limit            Gauge     = "spindle_limit"
	LimitFill        Gauge     = "spindle_limit_fill_ratio"
	Throttled        Gauge     = "spindle_throttled_seconds"
	HeldBack         Counter   = "spindle_held_back_seconds_total"
)

// A worker's metrics.
const (
	Claims       Counter   = "spindle_claims_total"
	Spins        Counter   = "spindle_spins_total"
	SpinTime     Histogram = "spindle_spin_seconds"
	WaitTime     Histogram = "spindle_wait_seconds"
	Heartbeats   Counter   = "spindle_heartbeats_total"
	ClaimsLost   Counter   = "spindle_claims_lost_total"
	Slots        Gauge     = "spindle_slots"
	UnknownKinds Counter   = "spindle_unknown_kinds_total"
	Suspended    Gauge     = "spindle_worker_suspended"
)

// A gateway's metrics.
const (
	Submissions   Counter   = "spindle_submissions_total"
	Storms        Counter   = "spindle_storms_total"
	AdapterLosses Counter   = "spindle_adapter_losses_total"
	RequestTime   Histogram = "spindle_http_request_seconds"
)

// A store's metrics, which every process has.
const (
	LockAttempts   Counter   = "spindle_lock_attempts_total"
	LockWaitTime   Histogram = "spindle_lock_wait_seconds"
	LockHoldTime   Histogram = "spindle_lock_hold_seconds"
	SchemaBehind   Gauge     = "spindle_schema_versions_behind"
	IndexesMissing Gauge     = "spindle_indexes_missing"
	Expired        Counter   = "spindle_expired_total"

	Dependents          Counter = "spindle_dependents_total"
	OperatorChanges     Counter = "spindle_operator_changes_total"
	FollowUpsDropped    Counter = "spindle_follow_ups_dropped_total"
	TransactionsAborted Counter = "spindle_transactions_aborted_total"
)

// A family is what a metric has besides its name.
type family struct {
	help   string
	labels []string
}

func describe(help string, labels ...string) family { return family{help, labels} }

var counters = map[Counter]family{
	Reclaimed:           describe("Claims taken back, by what became of the signal.", "queue", "outcome"),
	ClockSteps:          describe("Times that the database's clock stepped, or that its servers' clocks began to disagree."),
	ScheduleTicks:       describe("Ticks of schedules, by result: fired, missed, overlapped or refused.", "queue", "result"),
	HeldBack:            describe("Time for which a limit or a throttle kept due signals waiting.", "queue"),
	Claims:              describe("Signals claimed.", "queue"),
	Spins:               describe("Claims ended by this worker, by outcome.", "queue", "outcome"),
	Heartbeats:          describe("Heartbeats, by result: ok or error.", "result"),
	ClaimsLost:          describe("Claims that were taken back, or given up for want of a heartbeat."),
	UnknownKinds:        describe("Signals that were snoozed because this worker has no handler for their kind.", "queue"),
	Submissions:         describe("Submissions, by what became of them.", "queue", "status"),
	Storms:              describe("Signals marked as a storm."),
	AdapterLosses:       describe("Messages that an adapter refused, and alerts that their sender left out.", "adapter", "reason"),
	Expired:             describe("Signals that this process cancelled for not having begun by their startBy.", "queue"),
	Dependents:          describe("Signals that this process moved on for their dependencies, by result: freed, cancelled or returned.", "queue", "result"),
	OperatorChanges:     describe("Signals, queues and schedules that operators changed through this process.", "action"),
	FollowUpsDropped:    describe("Signals that this process completed without their follow-ups, which were refused.", "queue"),
	TransactionsAborted: describe("Transactions that a stopped process had left open, and that this process aborted."),
	LockAttempts:        describe("Tries to take a lease lock, by result: acquired, held (by another) or error.", "result"),
}

var gauges = map[Gauge]family{
	Leader:             describe("1 while this distributor is the one that sweeps."),
	ReclaimStalled:     describe("How long this distributor has led without being able to reclaim."),
	ReclaimRatio:       describe("Claims reclaimed over claims ended, in the rate window.", "queue"),
	ReclaimAlert:       describe("1 while the reclaim ratio is above the threshold.", "queue"),
	RecentReclaims:     describe("Claims lost in the rate window, by the ten workers that lost most.", "worker"),
	ReclaimedLastSweep: describe("Claims taken back by the last sweep."),
	LastSweep:          describe("When the last whole sweep ended."),
	Signals:            describe("Stored signals.", "queue", "phase"),
	OldestPending:      describe("How long the oldest due signal has waited.", "queue"),
	AwaitingReview:     describe("Signals that await an operator's decision.", "queue"),
	ScheduleOverdue:    describe("How long ago the earliest tick that has yet to be fired fell due.", "queue"),
	AwaitingApproval:   describe("Signals that await approval.", "queue"),
	OldestApproval:     describe("The age of the oldest signal that awaits approval.", "queue"),
	Limit:              describe("The limits that are set. Rates are in starts a second.", "queue", "limit"),
	LimitFill:          describe("Claims held over the limit on concurrency.", "queue"),
	Throttled:          describe("How much longer a handler's throttle stops the whole queue.", "queue"),
	Slots:              describe("Slots, by state: free, busy, or stuck under a handler that does not stop.", "state"),
	Suspended:          describe("How many of a pool's handlers cannot be started, so that it claims nothing for them."),
	IndexesMissing:     describe("How many of the signals' indexes were missing when this process last looked."),
	SchemaBehind:       describe("How many versions the database's schema is ahead of this process."),
}

var histograms = map[Histogram]family{
	ScheduleLateness: describe("Time from a schedule's tick to the storing of its signal."),
	SpinTime:         describe("Time spent in the handler."),
	WaitTime:         describe("Time from a signal falling due to its claim."),
	RequestTime:      describe("Time taken to answer an HTTP request.", "route"),
	LockWaitTime:     describe("Time from asking for a lease lock to holding it."),
	LockHoldTime:     describe("Time from taking a lease lock to releasing or losing it."),
}
