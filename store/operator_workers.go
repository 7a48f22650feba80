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
	"github.com/signal-spindle/spindle/store/internal/tally"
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
	// Pulse is what that says of it. One that has stopped is listed only for the claims that it holds or lost.
	Pulse Pulse `bson:"pulse" json:"pulse"`
	// Outdated says that it checked in through an earlier release, which ignores what later ones add to a signal.
	Outdated bool `bson:"outdated" json:"outdated,omitempty"`
	// ClaimsHeld counts its signals in Processing.
	ClaimsHeld int64 `bson:"claimsHeld" json:"claimsHeld"`
	// RecentReclaims counts the claims that it lost in the last [Standards.RateWindow].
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

// CheckOut takes a worker that has stopped off the list. If it lost claims earlier, it is listed as stopped, and not as dead.
func (s *Store) CheckOut(ctx context.Context, id string) error {
	ctx, done := s.db.WithDeadline(ctx)
	defer done()
	_, err := s.db.Collection(schema.Workers).UpdateByID(ctx, id, bson.M{"$set": bson.M{"pulse": PulseStopped}, "$currentDate": bson.M{"lastHeartbeat": true}})
	return wrap("check out", err)
}

// A share is what a worker has to do with one queue.
type share struct{ held, lost int64 }

// shares has those of each worker, by queue.
type shares map[string]map[string]share

func (s shares) add(worker, queue string, more share) {
	if more == (share{}) {
		return
	}
	if s[worker] == nil {
		s[worker] = map[string]share{}
	}
	s[worker][queue] = share{s[worker][queue].held + more.held, s[worker][queue].lost + more.lost}
}

func (s shares) sum(worker string, scope Scope) (held, lost int64) {
	for queue, share := range s[worker] {
		if scope.Has(queue) {
			held, lost = held+share.held, lost+share.lost
		}
	}
	return held, lost
}

// workerStats joins what check-ins, claims and reclaims each say of workers. It adds the claims to shares, which has the reclaims.
func (s *Store) workerStats(ctx context.Context, shares shares) ([]WorkerStats, error) {
	listed, err := db.Aggregate[WorkerStats](ctx, s.db, s.db.Collection(schema.Workers), options.Aggregate(),
		bson.M{"$set": bson.M{"outdated": bson.M{"$lt": bson.A{"$schema", migrations.Version()}}}}) // version 1 stores none, which is less than any
	if err != nil {
		return nil, err
	}
	type claimant struct {
		Of            tally.Source `bson:"_id"`
		Held          int64        `bson:"held"`
		LastHeartbeat time.Time    `bson:"lastHeartbeat"`
	}
	claimants, err := db.Aggregate[claimant](ctx, s.db, s.db.Signals, options.Aggregate().SetHint(schema.ByPhase),
		bson.M{"$match": bson.M{"phase": Processing, "$expr": expr.And(expr.IsA("$claimedBy", "string"), expr.IsA("$claimedAt", "date"), expr.IsA("$queue", "string"))}},
		bson.M{"$group": bson.M{
			"_id": bson.M{"worker": "$claimedBy", "queue": "$queue"}, "held": bson.M{"$sum": 1}, "lastHeartbeat": bson.M{"$max": "$claimedAt"},
		}})
	if err != nil {
		return nil, err
	}
	workers := map[string]WorkerStats{}
	for _, w := range listed {
		workers[w.ID] = w
	}
	for _, c := range claimants {
		shares.add(c.Of.Worker, c.Of.Queue, share{held: c.Held})
		if w := workers[c.Of.Worker]; c.LastHeartbeat.After(w.LastHeartbeat) {
			w.LastHeartbeat, w.Pulse = c.LastHeartbeat, ""
			workers[c.Of.Worker] = w
		}
	}
	maps.DeleteFunc(workers, func(id string, w WorkerStats) bool { return w.Pulse == PulseStopped && shares[id] == nil })
	for id := range shares {
		w := workers[id]
		w.ID = id
		w.ClaimsHeld, w.RecentReclaims = shares.sum(id, nil)
		workers[id] = w
	}
	return losersFirst(slices.AppendSeq([]WorkerStats{}, maps.Values(workers))), nil
}

func losersFirst(workers []WorkerStats) []WorkerStats {
	slices.SortFunc(workers, func(a, b WorkerStats) int {
		return cmp.Or(cmp.Compare(b.RecentReclaims, a.RecentReclaims), cmp.Compare(a.ID, b.ID))
	})
	return workers
}
