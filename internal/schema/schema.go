// Package schema names the collections and indexes that package migrations
// creates and package store uses.
package schema

import (
	"cmp"
	"hash/fnv"
)

// The collections.
const (
	Signals         = "signals"
	Streaks         = "streaks" // a fingerprint's failures in a row
	Journal         = "journal" // checkpoints and finished steps
	IdempotencyKeys = "keys"
	Edges           = "edges"    // one for each dependency of each signal
	Counters        = "counters" // claims ended and reclaimed, by the second
	Queues          = "queues"   // pauses and limits
	Groups          = "groups"   // each group's rate and throttle
	Schedules       = "schedules"
	Audit           = "audit"    // what operators did
	Sessions        = "sessions" // the console's
	Workers         = "workers"
	Locks           = "locks"
	Meta            = "meta" // the schema version and the last sweep
)

// The indexes of Signals. Every query names the one that it is written for,
// which spares the planner's trial runs and pins its cost.
const (
	ByID          = "_id_"
	Ready         = "ready"       // what can be claimed, in claim order
	Hold          = "hold"        // unique: one holder per fingerprint
	Newest        = "newest"      // unique: one signal per fingerprint may take a new incident
	StartBy       = "start_by"    // signals that can still expire
	TargetLock    = "target_lock" // unique: one spin per target
	TargetLine    = "target_line" // who waits for each target, in claim order
	GroupLine     = "group_line"  // what each group has ready, in claim order
	Suspects      = "suspects"    // the claims on signals that have been reclaimed
	ByPhase       = "by_phase"
	ByFingerprint = "by_fingerprint"
	ByTarget      = "by_target"
	ByKind        = "by_kind"
	ByLabel       = "by_label"
	ByGroup       = "by_group"
	BySchedule    = "by_schedule"
	ByWorker      = "by_worker"
	ByPastWorker  = "by_past_worker" // the workers in a history
	Troubled      = "troubled"       // signals with a history
	Review        = "review"
	Expiry        = "expiry"
	Unsettled     = "unsettled"  // signals whose dependents are yet to be told
	KeptUntil     = "kept_until" // signals whose retention the sweep ends
	Reclaimed     = "reclaimed"  // by the time of the last reclaim
	Deleted       = "deleted"    // what is left of deleted signals
	Unaudited     = "unaudited"  // documents with actions that the audit trail may lack; Queues has it too
)

// CheckAt is the index by which the distributor finds what is due: ticks in Schedules,
// and in Journal, IdempotencyKeys and Edges what may have outlived its signal.
const CheckAt = "check_at"

// The indexes of Edges.
const (
	ByDependency = "by_dependency" // from a signal to its dependents
	FailedEdges  = "failed"        // from a signal to those of its dependencies that have failed
)

// The indexes of Audit.
const (
	BySignal = "by_signal"
	ByActor  = "by_actor"
	ByQueue  = "by_queue"
)

// SignalIndexes lists every index that migrations make on Signals.
var SignalIndexes = []string{
	Ready, Hold, Newest, StartBy, TargetLock, TargetLine, GroupLine, Suspects,
	ByPhase, ByFingerprint, ByTarget, ByKind, ByLabel, ByGroup, BySchedule, ByWorker, ByPastWorker, Troubled, Review,
	Expiry, Unsettled, KeptUntil, Reclaimed, Deleted, Unaudited,
}

// UniqueIndexes lists those of them that keep work from happening twice.
var UniqueIndexes = []string{Hold, Newest, TargetLock}

// The phases that partial indexes select by.
const (
	Waiting    = "Waiting"
	Pending    = "Pending"
	Processing = "Processing"
)

// The ids of the documents in Meta.
const (
	MetaSchema = "schema"
	MetaSweep  = "sweep"
)

// Lanes is how many values a signal's lane takes.
const Lanes = 64

// LaneOf hashes the first key that is set. Signals that a unique index must
// compare thus share a lane, and so a shard. Lanes are stored: the hash must
// never change.
func LaneOf(keys ...string) int {
	hash := fnv.New32a()
	_, _ = hash.Write([]byte(cmp.Or(keys...)))
	sum := hash.Sum32()
	return int((sum ^ sum>>16) % Lanes)
}
