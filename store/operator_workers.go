package store

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/migrations"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// WorkerInfo is how a worker introduces itself.
type WorkerInfo struct {
	// ID is the name that it claims under.
	ID string `bson:"_id" json:"id"`
	// Host is the machine that it runs on.
	Host string `bson:"host" json:"host"`
	// Queues are those that it serves.
	Queues []string `bson:"queues" json:"queues,omitempty"`
	// Slots is how many spins it can run at once, or 0 if that is not known.
	Slots int `bson:"slots" json:"slots,omitempty"`
}

// WorkerStats describes a worker that has checked in, holds claims, or has lost some.
type WorkerStats struct {
	WorkerInfo `bson:",inline"`
	// LastHeartbeat is zero for a worker known only by the claims that it lost.
	LastHeartbeat time.Time `bson:"lastHeartbeat" json:"lastHeartbeat,omitzero"`
	// Outdated says that it checked in through an earlier release, which ignores what later ones add to a signal.
	Outdated bool `bson:"outdated" json:"outdated,omitempty"`
	// ClaimsHeld counts its signals in Processing.
	ClaimsHeld int64 `bson:"claimsHeld" json:"claimsHeld"`
	// RecentReclaims counts the claims that it lost in the last [Config.RateWindow].
	RecentReclaims int64 `bson:"-" json:"recentReclaims"`
}

// silentWorkersLast keeps a dead worker listed while someone looks into it.
const silentWorkersLast = 30 * time.Minute

// CheckIn lists a worker in [Store.Stats], with now as its last heartbeat. It
// returns how long ago a distributor last swept, or false if none ever has.
func (s *Store) CheckIn(ctx context.Context, w WorkerInfo) (sinceSweep time.Duration, swept bool, err error) {
	if err := w.validate(); err != nil {
		return 0, false, err
	}
	if err := s.listWorkers(ctx, []WorkerInfo{w}); err != nil {
		return 0, false, wrap("check in", err)
	}
	m, err := s.readMeta(ctx)
	if m.lastSweep.IsZero() {
		return 0, false, wrap("check in", err)
	}
	return max(s.db.At(time.Now()).Sub(m.lastSweep), 0), true, nil
}

// CheckOut takes a worker that has stopped off the list.
func (s *Store) CheckOut(ctx context.Context, id string) error {
	ctx, done := s.db.WithDeadline(ctx)
	defer done()
	_, err := s.db.Collection(schema.Workers).DeleteOne(ctx, bson.M{"_id": id})
	return wrap("check out", err)
}

// workerStats joins what check-ins, claims and reclaims each say of workers.
func (s *Store) workerStats(ctx context.Context, reclaims map[string]int64) ([]WorkerStats, error) {
	listed, err := db.Aggregate[WorkerStats](ctx, s.db, s.db.Collection(schema.Workers), options.Aggregate(),
		bson.M{"$set": bson.M{"outdated": bson.M{"$lt": bson.A{"$schema", migrations.Version()}}}}) // version 1 stores none, which is less than any
	if err != nil {
		return nil, err
	}
	claimants, err := db.Aggregate[WorkerStats](ctx, s.db, s.db.Signals, options.Aggregate().SetHint(schema.ByPhase),
		bson.M{"$match": bson.M{"phase": Processing, "$expr": bson.M{"$and": bson.A{expr.IsA("$claimedBy", "string"), expr.IsA("$claimedAt", "date")}}}},
		bson.M{"$group": bson.M{"_id": "$claimedBy", "claimsHeld": bson.M{"$sum": 1}, "lastHeartbeat": bson.M{"$max": "$claimedAt"}}})
	if err != nil {
		return nil, err
	}
	workers := map[string]WorkerStats{}
	for _, w := range listed {
		workers[w.ID] = w
	}
	for _, claimant := range claimants {
		w := workers[claimant.ID]
		w.ID, w.ClaimsHeld = claimant.ID, claimant.ClaimsHeld
		if claimant.LastHeartbeat.After(w.LastHeartbeat) {
			w.LastHeartbeat = claimant.LastHeartbeat
		}
		workers[w.ID] = w
	}
	for id, lost := range reclaims {
		w := workers[id]
		w.ID, w.RecentReclaims = id, lost
		workers[id] = w
	}
	sorted := slices.AppendSeq([]WorkerStats{}, maps.Values(workers))
	slices.SortFunc(sorted, func(a, b WorkerStats) int {
		return cmp.Or(cmp.Compare(b.RecentReclaims, a.RecentReclaims), cmp.Compare(a.ID, b.ID))
	})
	return sorted, nil
}
