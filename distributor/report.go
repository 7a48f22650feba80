package distributor

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/signal-spindle/spindle/store"
)

// A report turns what the leader finds into metrics and log lines.
type report struct {
	metrics   *collectors
	log       zerolog.Logger
	threshold float64

	mu     sync.Mutex
	leader bool
	// queues has every queue of the last census, so that a quiet one reads 0.
	queues   []string
	latest   store.Rates
	alerting map[string]bool
	// limitsReadAt is zero until this leader has read the limits.
	limitsReadAt time.Time
}

func (r *report) lead() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.leader = true
	r.metrics.leader.Set(1)
}

func (r *report) resign() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.leader, r.latest, r.alerting, r.limitsReadAt = false, store.Rates{}, nil, time.Time{}
	r.metrics.resign()
}

func (r *report) leading() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.leader
}

func (r *report) stalled(lasted time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.leader {
		r.metrics.stalled.replace(sampleOf(lasted.Seconds()))
	}
}

// loggedSignals is how many ids a log line gives of those that one worker lost.
const loggedSignals = 10

func (r *report) sweep(reclaims []store.Reclaim, whole bool) {
	lost := map[string][]string{}
	for _, reclaim := range reclaims {
		r.metrics.reclaimed(reclaim.Queue, outcomeOf(reclaim)).Inc()
		lost[reclaim.Worker] = append(lost[reclaim.Worker], reclaim.SignalID)
	}
	for worker, ids := range lost {
		r.log.Warn().Str("worker", worker).Int("claims", len(ids)).Strs("signals", ids[:min(len(ids), loggedSignals)]).
			Msg("reclaimed from a worker that stopped heartbeating")
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.leader { // deposed while it swept
		return
	}
	r.metrics.reclaimedLastSweep.replace(sampleOf(float64(len(reclaims))))
	if whole {
		r.metrics.lastSweep.replace(sampleOf(float64(time.Now().UnixMilli()) / 1000))
	}
}

func outcomeOf(reclaim store.Reclaim) string {
	switch {
	case reclaim.RequiresManualReview:
		return outcomeReview
	case reclaim.Phase == store.Pending:
		return outcomeRequeued
	case reclaim.Phase == store.Cancelled:
		return outcomeCancelled
	case reclaim.Phase == store.Blocked:
		return outcomeBlocked
	}
	return outcomeTimeout
}

// worstWorkers is how many workers recent_reclaims names.
const worstWorkers = 10

func (r *report) rates(rates store.Rates) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.leader {
		return
	}
	r.latest = rates
	r.publishRatios()

	workers := slices.SortedFunc(maps.Keys(rates.ByWorker), func(a, b string) int {
		return cmp.Or(cmp.Compare(rates.ByWorker[b], rates.ByWorker[a]), cmp.Compare(a, b))
	})
	var samples []sample
	for _, worker := range workers[:min(len(workers), worstWorkers)] {
		samples = append(samples, sampleOf(float64(rates.ByWorker[worker]), strings.ToValidUTF8(worker, "?")))
	}
	r.metrics.recentReclaims.replace(samples...)
}

// publishRatios sets the rate and the alert of each queue. Queues that share a
// label show the worst of them. The caller holds mu.
func (r *report) publishRatios() {
	var ratios, alerts []sample
	alerting := map[string]bool{}
	for _, queue := range slices.Concat(r.queues, slices.Collect(maps.Keys(r.latest.ByQueue))) {
		rate, label, alert := r.latest.ByQueue[queue], r.metrics.Queue(queue), 0.0
		if rate.Ratio() > r.threshold {
			alert, alerting[queue] = 1, true
		}
		ratios, alerts = append(ratios, sampleOf(rate.Ratio(), label)), append(alerts, sampleOf(alert, label))
		r.metrics.startAtZero(queue)
	}
	r.metrics.ratio.replace(ratios...)
	r.metrics.alert.replace(alerts...)

	for queue := range alerting {
		if rate := r.latest.ByQueue[queue]; !r.alerting[queue] {
			r.log.Error().Str("queue", queue).Float64("ratio", rate.Ratio()).Float64("threshold", r.threshold).
				Int64("reclaimed", rate.Reclaimed).Int64("ended", rate.Ended).Msg("reclaim alert on")
		}
	}
	for queue := range r.alerting {
		if !alerting[queue] {
			r.log.Info().Str("queue", queue).Msg("reclaim alert off")
		}
	}
	r.alerting = alerting
}

func (r *report) census(queues []store.QueueStats) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.leader { // deposed while it counted
		return
	}
	r.queues = nil
	byLabel := map[string][]store.QueueStats{}
	for _, q := range queues {
		label := r.metrics.Queue(q.Name)
		r.queues, byLabel[label] = append(r.queues, q.Name), append(byLabel[label], q)
	}

	var signals, oldest, review []sample
	for label, queues := range byLabel {
		phases, awaiting := map[store.Phase]int64{}, int64(0)
		for _, q := range queues {
			for phase, n := range q.Phases {
				phases[phase] += n
			}
			awaiting += q.AwaitingReview
			oldest = append(oldest, sampleOf(time.Duration(q.OldestPending).Seconds(), label))
		}
		for phase, n := range phases {
			signals = append(signals, sampleOf(float64(n), label, string(phase)))
		}
		review = append(review, sampleOf(float64(awaiting), label))
	}
	r.metrics.signals.replace(signals...)
	r.metrics.oldestPending.replace(oldest...)
	r.metrics.review.replace(review...)
	if r.latest.ByQueue != nil { // or a new leader would show 0 before it knows
		r.publishRatios()
	}
}
