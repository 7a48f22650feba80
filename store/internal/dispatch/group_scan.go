package dispatch

import (
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store/internal/db"
)

// Merging lines costs in proportion to the groups, and reading through the crowds in proportion to
// those. So where groups are many, a pick first reads on, for about as long as the merge would take.

const (
	// scanPerGroup is how many signals the server reads through in the time that it takes to merge one line.
	scanPerGroup = 16
	// mostScans bounds how often a pick reads through the same crowds, as it comes upon more of them.
	mostScans = 3
	// countLasts is how long picks go by one listing of the groups.
	countLasts = 5 * time.Second
)

// A groupCount is how many groups had lines when they were last listed.
type groupCount struct {
	n  int
	at time.Time
}

// scanOrList reports true if reading through the crowds has found what is wanted. Otherwise it returns the groups to merge.
func (p *pick) scanOrList(ctx context.Context, g *gathering, now time.Time) (groups []string, done bool, err error) {
	count := &p.q.groups
	stale := time.Since(count.at) > countLasts
	if stale {
		groups, err = p.countGroups(ctx)
	}
	if err == nil && count.n > mergedGroups {
		done, err = p.scanCrowds(ctx, g, now, scanPerGroup*count.n)
	}
	if err == nil && !done && !stale {
		groups, err = p.countGroups(ctx)
	}
	return groups, done, err
}

// countGroups is groupsWithLines, and remembers how many there are.
func (p *pick) countGroups(ctx context.Context) ([]string, error) {
	groups, err := p.groupsWithLines(ctx)
	if err == nil {
		p.q.groups = groupCount{len(groups), time.Now()}
	}
	return groups, err
}

// scanCrowds adds signals from among the queue's first depth. It reports whether no later one could be wanted.
func (p *pick) scanCrowds(ctx context.Context, g *gathering, now time.Time, depth int) (done bool, err error) {
	for range mostScans {
		raws, err := db.Aggregate[bson.Raw](ctx, p.db, p.db.Signals, options.Aggregate().SetHint(schema.Ready),
			bson.M{"$match": p.dueBy(now, nil)}, bson.M{"$sort": ClaimOrder}, bson.M{"$limit": depth},
			bson.M{"$match": bson.M{"group": bson.M{"$nin": p.closedGroups(g)}}},
			bson.M{"$limit": p.groupPage()}, bson.M{"$project": candidateFields})
		if err == nil {
			err = p.gather(ctx, g, raws)
		}
		switch {
		case err != nil:
			return false, err
		case len(g.kept) >= p.want.Max:
			return true, nil
		case len(raws) < p.groupPage():
			deeper, err := p.db.ReadAll(ctx, schema.Ready, p.dueBy(now, nil), db.Project("_id").SetSkip(int64(depth)).SetLimit(1))
			return err == nil && len(deeper) == 0, err
		}
	}
	return false, nil
}

// closedGroups returns the groups that are known to have room for no more than g has. It is never nil.
func (p *pick) closedGroups(g *gathering) []string {
	closed := append([]string{}, p.want.Groups.Full()...)
	for group, kept := range seq.GroupBy(g.kept, func(c Candidate) string { return c.Group }) {
		if len(kept) >= p.want.Groups.Room(group) {
			closed = append(closed, group)
		}
	}
	return closed
}
