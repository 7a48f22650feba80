package dispatch

import (
	"context"
	"math"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// The signals of a group that has no room stay where they are, so holding them back costs no write. If they
// fill the top of the queue, a pick goes round them: the server merges the fronts of the other groups' lines.

// A GroupRoom bounds the signals of each group.
type GroupRoom interface {
	// Learn prepares the answers for these groups.
	Learn(ctx context.Context, groups []string) error
	// Room returns how many signals of a group may start. Those of the group "" are not bounded.
	Room(group string) int
}

// WithinRoom returns the first candidates of each group, as many as it has room for.
func WithinRoom(ctx context.Context, room GroupRoom, candidates []Candidate) (kept []Candidate, err error) {
	if err := room.Learn(ctx, seq.Map(candidates, func(c Candidate) string { return c.Group })); err != nil {
		return nil, err
	}
	taken := map[string]int{}
	for _, c := range candidates {
		if taken[c.Group] < room.Room(c.Group) {
			taken[c.Group]++
			kept = append(kept, c)
		}
	}
	return kept, nil
}

const (
	// leastGroupPage is the fewest signals that one read takes.
	leastGroupPage = 64
	// mergedGroups is how many lines one read merges. The server gives up at about 200, and sorts them whole.
	mergedGroups = 128
	// mostMerges bounds how often a pick reads the same lines again, less those that filled the last page.
	mostMerges = 8
)

// A gathering is what a pick has read of several lines.
type gathering struct {
	// kept is in claim order, and within each group's room.
	kept []Candidate
	// setAside says that some that were read must not be claimed.
	setAside bool
}

// readAcrossGroups reads the first signals that their groups have room for.
func (p *pick) readAcrossGroups(ctx context.Context) (read page, err error) {
	var g gathering
	top, err := p.readLine(ctx, schema.Ready, Ready(p.q.name, p.conditions))
	if err == nil {
		err = p.gather(ctx, &g, top)
	}
	read.full = len(top) == p.groupPage()
	if err == nil && read.full && len(g.kept) < p.want.Max {
		err = p.readPastCrowds(ctx, &g)
	}
	switch {
	case err != nil:
		return page{}, err
	case len(g.kept) == 0 && !g.setAside:
		if p.wanted["kind"] != nil {
			p.startUnparkingWanted(p.q, p.wanted)
		}
		return page{}, nil
	}
	read.first, read.all = top[0].Lookup("_id").String(), g.kept
	read.free, read.waiters, err = p.setWaitersAside(ctx, read.all)
	return read, err
}

func (p *pick) groupPage() int { return max(2*p.want.Max, leastGroupPage) + len(p.reserved) }

func (p *pick) readLine(ctx context.Context, index string, filter bson.M) ([]bson.Raw, error) {
	return p.db.ReadAll(ctx, index, filter, options.Find().SetProjection(candidateFields).SetSort(ClaimOrder).SetLimit(int64(p.groupPage())))
}

// gather adds a page to g.
func (p *pick) gather(ctx context.Context, g *gathering, raws []bson.Raw) error {
	known := setOf(seq.Map(g.kept, func(c Candidate) string { return c.ID }))
	raws = slices.DeleteFunc(slices.Clone(raws), func(raw bson.Raw) bool {
		id := db.StringAt(raw, "_id")
		return known[id] || p.isReserved(id)
	})
	more, err := p.rules.Decode(ctx, raws)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(more, func(c Candidate) bool { return c.Group == "" }) {
		p.q.ungrouped.metAt = time.Now()
	}
	g.setAside = g.setAside || len(more) < len(raws)
	all := slices.Concat(g.kept, more)
	slices.SortStableFunc(all, func(a, b Candidate) int { return a.compare(b.Place) })
	g.kept, err = WithinRoom(ctx, p.want.Groups, all)
	return err
}

// stillOpen returns those of groups that have room for more than g has.
func (p *pick) stillOpen(g *gathering, groups []string) []string {
	kept := seq.GroupBy(g.kept, func(c Candidate) string { return c.Group })
	return slices.DeleteFunc(groups, func(group string) bool { return len(kept[group]) >= p.want.Groups.Room(group) })
}

// readPastCrowds adds the signals that the top of the queue hides.
func (p *pick) readPastCrowds(ctx context.Context, g *gathering) error {
	now, err := p.db.Now(ctx)
	if err != nil {
		return err
	}
	ungrouped, err := p.readUngrouped(ctx, now)
	if err == nil {
		err = p.gather(ctx, g, ungrouped)
	}
	if err != nil {
		return err
	}
	groups, err := p.groupsWithLines(ctx)
	if err == nil {
		err = p.want.Groups.Learn(ctx, groups)
	}
	if err != nil {
		return err
	}
	for open := range slices.Chunk(p.stillOpen(g, groups), mergedGroups) {
		if err := p.mergeLines(ctx, g, open, now); err != nil {
			return err
		}
	}
	return nil
}

// mergeLines adds the first signals of groups, until no other of theirs could be among those that are wanted.
func (p *pick) mergeLines(ctx context.Context, g *gathering, groups []string, now time.Time) error {
	for range mostMerges {
		raws, err := p.readLine(ctx, schema.GroupLine, p.dueBy(now, bson.M{"group": bson.M{"$gt": "", "$in": groups}}))
		if err == nil {
			err = p.gather(ctx, g, raws)
		}
		if err != nil || len(raws) < p.groupPage() {
			return err
		}
		g.kept = g.kept[:min(len(g.kept), mostRead)]
		groups = p.stillOpen(g, groups)
		if len(groups) == 0 || len(g.kept) >= p.want.Max && !placeOf(raws[len(raws)-1]).isBefore(g.kept[p.want.Max-1].Place) {
			break
		}
	}
	return nil
}

// dueBy is [Ready] with a plain date in place of $$NOW, which lets the server skip within the index.
func (p *pick) dueBy(now time.Time, conditions bson.M) bson.M {
	return expr.Merge(p.conditions, bson.M{"queue": p.q.name, "phase": schema.Pending, "parked": false, "runAt": bson.M{"$lte": now}}, conditions)
}

// groupsWithLines returns the groups that have signals in the claim index, due or not. The
// filter is just that of the index, so that the server can seek from one group to the next.
func (p *pick) groupsWithLines(ctx context.Context) ([]string, error) {
	rows, err := db.Aggregate[bson.Raw](ctx, p.db, p.db.Signals, options.Aggregate().SetHint(schema.GroupLine).SetBatchSize(math.MaxInt32),
		bson.M{"$match": bson.M{"queue": p.q.name, "phase": schema.Pending, "parked": false, "group": bson.M{"$gt": ""}}},
		bson.M{"$group": bson.M{"_id": "$group"}})
	return distinctNames(seq.Map(rows, func(row bson.Raw) string { return db.StringAt(row, "_id") })), err
}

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
