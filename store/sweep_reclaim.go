package store

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/store/internal/db"
)

// abandoned is the reclaim rule. A claim may be taken back only if
//
//   - its claimedAt is more than the window old: this distributor's window, or
//     the one that its worker relies on, whichever is longer; and
//   - its timeout is null, missing or past.
//
// Whether it was acknowledged makes no difference here, only to what becomes of
// the signal: see fateOf. The rule goes in the filter of the write that
// reclaims, so a heartbeat or a finish that lands first wins.
//
// It must hold as of the sweep's start as well as now. Otherwise a sweep held up
// by an outage would take claims that only the outage had made old.
func abandoned(window time.Duration, sweepStart time.Time) bson.M {
	now := bson.M{"$min": bson.A{"$$NOW", sweepStart}}
	longerWindow := bson.M{"$max": bson.A{window.Milliseconds(), workersWindow(0)}}
	return bson.M{"phase": Processing, "$expr": bson.M{"$and": bson.A{
		bson.M{"$lt": bson.A{"$claimedAt", bson.M{"$subtract": bson.A{now, longerWindow}}}},
		bson.M{"$lt": bson.A{"$timeout", now}}, // null and missing are earlier than any date
	}}}
}

// workersWindow is the pipeline expression for the window that a claim's worker relies on, in milliseconds.
func workersWindow(ifUnknown time.Duration) bson.M {
	unknown := ifUnknown.Milliseconds()
	return bson.M{"$convert": bson.M{"input": "$reclaimAfterMs", "to": "long", "onError": unknown, "onNull": unknown}}
}

// reclaimOf is the ending of a claim that has been silent until now.
func reclaimOf(d *document, now time.Time) ending {
	reason := fmt.Sprintf("no heartbeat for %v", now.Sub(d.ClaimedAt).Round(time.Millisecond))
	return ending{outcome: OutcomeReclaimed, Failure: Failure{Error: reason, Unknown: true}}
}

// A Reclaim records a claim that was taken back.
type Reclaim struct {
	// SignalID identifies the signal.
	SignalID string
	// Queue is the signal's queue.
	Queue string
	// Worker lost the claim.
	Worker string
	// Phase is what the signal became.
	Phase Phase
	// RequiresManualReview says that it now awaits an operator's decision.
	RequiresManualReview bool
}

// reclaim takes back every abandoned claim.
func (s *sweep) reclaim(ctx context.Context) error {
	rule := abandoned(s.window, s.start)
	return s.eachPage(ctx, schema.ByPhase, rule, func(page []*document) (progress bool, err error) {
		before := len(s.reclaims)
		page, damageErr := s.dropDamaged(ctx, page, Processing, rule)

		var mu sync.Mutex
		err = db.ForEachParallel(page, func(_ int, d *document) error {
			e := reclaimOf(d, s.start)
			f, written, err := s.writeEnding(ctx, d, e, rule)
			if written {
				s.afterTransition(ctx, e.transitionTo(f.phase), subject{Signal: &d.Signal})
				mu.Lock()
				defer mu.Unlock()
				s.reclaims = append(s.reclaims, Reclaim{d.ID, d.Queue, d.ClaimedBy, f.phase, f.review})
			}
			return err
		})
		return len(s.reclaims) > before, cmp.Or(err, damageErr)
	})
}
