package store

import (
	"cmp"
	"slices"
	"time"

	"github.com/signal-spindle/spindle/internal/defaults"
)

// Standards are the settings by which health is judged. A zero field takes its default.
type Standards struct {
	// SweepWithin is how old the last sweep may be. The default, 40 s, allows for a change of leader.
	SweepWithin Duration `bson:"sweepWithin" json:"sweepWithin"`
	// ReclaimAlert is the reclaim rate above which a queue alerts.
	ReclaimAlert float64 `bson:"reclaimAlert" json:"reclaimAlert"`
	// RateWindow is how far back that rate looks.
	RateWindow Duration `bson:"rateWindow" json:"rateWindow"`
	// Heartbeat is how often a worker should be heard from.
	Heartbeat Duration `bson:"heartbeat" json:"heartbeat"`
	// ReclaimAfter is how long a claim is safe without that.
	ReclaimAfter Duration `bson:"reclaimAfter" json:"reclaimAfter"`
	// Recorded says that these are the settings of the distributor that swept last.
	Recorded bool `bson:"recorded" json:"recorded"`
}

func (s Standards) withDefaults() Standards {
	s.SweepWithin = cmp.Or(s.SweepWithin, Duration(defaults.SweepWithin(defaults.LeaderLease, defaults.SweepEvery)))
	s.ReclaimAlert = cmp.Or(s.ReclaimAlert, defaults.ReclaimAlert)
	s.RateWindow = cmp.Or(s.RateWindow, Duration(defaults.RateWindow))
	s.Heartbeat = cmp.Or(s.Heartbeat, Duration(defaults.Heartbeat))
	s.ReclaimAfter = cmp.Or(s.ReclaimAfter, Duration(defaults.ReclaimAfter))
	return s
}

// Alerts reports whether a reclaim rate is above the threshold.
func (s Standards) Alerts(ratio float64) bool { return ratio > s.ReclaimAlert }

// A Pulse is what a worker's last sign of life says of it.
type Pulse string

// The pulses.
const (
	PulseAlive   Pulse = "Alive"
	PulseLate    Pulse = "Late"    // it has missed a heartbeat
	PulseSilent  Pulse = "Silent"  // for longer than a claim is safe
	PulseStopped Pulse = "Stopped" // it has checked out
)

func (s Standards) pulseOf(w WorkerStats, now time.Time) Pulse {
	switch quiet := Duration(now.Sub(w.LastHeartbeat)); {
	case w.Pulse == PulseStopped:
		return PulseStopped
	case quiet > s.ReclaimAfter:
		return PulseSilent
	case quiet > 2*s.Heartbeat:
		return PulseLate
	}
	return PulseAlive
}

// JudgedBy returns s with its health judged anew. [Store.Stats] goes by the distributor's own settings,
// so that everyone who looks agrees with its alert. Where none has recorded any, fallback replaces the defaults.
func (s Stats) JudgedBy(fallback Standards) Stats {
	if !s.Standards.Recorded {
		fallback.RateWindow, fallback.Recorded = s.Standards.RateWindow, false // the rates have been read by that
		s.Standards = fallback.withDefaults()
	}
	s.Unswept = s.LastSweepAt == nil || Duration(s.At.Sub(*s.LastSweepAt)) > s.Standards.SweepWithin

	s.Workers, s.Queues = slices.Clone(s.Workers), slices.Clone(s.Queues)
	served := map[string]bool{}
	for i := range s.Workers {
		w := &s.Workers[i]
		w.Pulse = s.Standards.pulseOf(*w, s.At)
		if w.Pulse != PulseAlive {
			continue
		}
		for _, queue := range w.Queues {
			served[queue] = true
		}
		for queue, share := range s.shares[w.ID] { // a program that claims by itself need not check in
			served[queue] = served[queue] || share.held > 0
		}
	}
	for i := range s.Queues {
		q := &s.Queues[i]
		q.Alerting, q.Unserved = s.Standards.Alerts(q.ReclaimRatio), q.OldestPending > 0 && !q.Paused && !served[q.Name]
	}
	return s
}

// Within returns what s says of the queues in scope, and of workers as far as they serve those.
func (s Stats) Within(scope Scope) Stats {
	if scope == nil {
		return s
	}
	s.Queues = slices.DeleteFunc(slices.Clone(s.Queues), func(q QueueStats) bool { return !scope.Has(q.Name) })
	workers := []WorkerStats{}
	for _, w := range s.Workers {
		w.Queues = slices.DeleteFunc(slices.Clone(w.Queues), func(queue string) bool { return !scope.Has(queue) })
		w.ClaimsHeld, w.RecentReclaims = s.shares.sum(w.ID, scope)
		if len(w.Queues) > 0 && w.Pulse != PulseStopped || w.ClaimsHeld > 0 || w.RecentReclaims > 0 {
			workers = append(workers, w)
		}
	}
	s.Workers = losersFirst(workers)
	return s
}
