package dispatch

import (
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// An ungroupedFront is where the signals that have no group begin. No index has them apart, since every
// plain signal would pay for that. So a pick reads past the crowds only now and then, and otherwise from here.
type ungroupedFront struct {
	// since is no later than the runAt of any that was ready at the last search, or has been submitted since.
	since time.Time
	// searchedAt is when the last search ended.
	searchedAt time.Time
	// took is how long that search took.
	took time.Duration
	// metAt is when a pick last met one.
	metAt time.Time
}

// isStale reports whether to search again, for those that were put back or were submitted with a past
// runAt. Searches take a tenth of the time at most, and far less where all signals seem to have groups.
func (f *ungroupedFront) isStale() bool {
	rest := 50 * f.took
	if time.Since(f.metAt) < time.Minute {
		rest = 10 * f.took
	}
	return time.Since(f.searchedAt) > rest
}

func (p *pick) readUngrouped(ctx context.Context, now time.Time) ([]bson.Raw, error) {
	const onItsWay = 2 * time.Second // from a submission's runAt until it is stored
	front, ungrouped := &p.q.ungrouped, bson.M{"group": expr.StringOrMissing("")}
	if front.isStale() {
		began := time.Now()
		first, err := p.db.ReadAll(ctx, schema.Ready, Ready(p.q.name, ungrouped), db.Project("runAt").SetSort(schema.Keys("runAt")).SetLimit(1))
		if err != nil {
			return nil, err
		}
		front.since, front.searchedAt, front.took = now.Add(-onItsWay), time.Now(), time.Since(began)
		if len(first) > 0 && placeOf(first[0]).RunAt.Before(front.since) {
			front.since = placeOf(first[0]).RunAt
		}
	}
	return p.readLine(ctx, schema.Ready, p.dueBy(now, expr.Merge(ungrouped, bson.M{"runAt": bson.M{"$gte": front.since, "$lte": now}})))
}
