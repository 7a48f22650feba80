package dispatch

import (
	"context"
	"maps"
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
	// Full lists the groups that were learned, and have no room.
	Full() []string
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
	// waiters has those whose target is taken. They use none of their group's room.
	waiters []Candidate
	// busy has each target that was asked about, and says whether it is taken.
	busy map[string]bool
	// setAside says that some that were read must not be claimed.
	setAside bool
}

// readAcrossGroups reads the first signals that their groups have room for.
func (p *pick) readAcrossGroups(ctx context.Context) (read page, err error) {
	g := gathering{busy: map[string]bool{}}
	for _, target := range p.reserved {
		g.busy[target] = true
	}
	top, err := p.readLine(ctx, schema.Ready, Ready(p.q.name, p.conditions))
	if err == nil {
		err = p.gather(ctx, &g, top)
	}
	read.full = len(top) == p.groupPage()
	if err == nil && read.full && len(g.kept) < p.want.Max {
		err = p.readPastCrowds(ctx, &g)
	}
	if err != nil {
		return page{}, err
	}
	// A target's line must not stand still behind a signal whose group, or kind, has no room.
	if full := p.want.Groups.Full(); len(full) > 0 || len(g.kept) == 0 && p.wanted["kind"] != nil {
		p.startUnparkingWanted(p.q, expr.Merge(p.wanted, bson.M{"group": bson.M{"$nin": append([]string{}, full...)}}))
	}
	if len(g.kept)+len(g.waiters) == 0 && !g.setAside {
		return page{}, nil
	}
	read.first, read.all, read.waiters = top[0].Lookup("_id").String(), g.kept, g.waiters
	read.free = g.kept[:min(len(g.kept), p.want.Max)]
	return read, nil
}

func (p *pick) groupPage() int { return max(2*p.want.Max, leastGroupPage) + len(p.reserved) }

func (p *pick) readLine(ctx context.Context, index string, filter bson.M) ([]bson.Raw, error) {
	return p.db.ReadAll(ctx, index, filter, options.Find().SetProjection(candidateFields).SetSort(ClaimOrder).SetLimit(int64(p.groupPage())))
}

// gather adds a page to g.
func (p *pick) gather(ctx context.Context, g *gathering, raws []bson.Raw) error {
	known := setOf(seq.Map(slices.Concat(g.kept, g.waiters), func(c Candidate) string { return c.ID }))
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
	if err := p.want.Groups.Learn(ctx, seq.Map(more, func(c Candidate) string { return c.Group })); err != nil {
		return err
	}
	more = slices.DeleteFunc(more, func(c Candidate) bool { return p.want.Groups.Room(c.Group) == 0 })
	if err := p.learnTargets(ctx, g, more); err != nil {
		return err
	}
	g.add(more, p.want.Groups)
	return nil
}

// learnTargets asks the unique index about the targets of candidates that g does not know.
func (p *pick) learnTargets(ctx context.Context, g *gathering, candidates []Candidate) error {
	unknown := slices.DeleteFunc(distinctNames(seq.Map(candidates, func(c Candidate) string { return c.Target })), func(target string) bool {
		_, known := g.busy[target]
		return known
	})
	if len(unknown) == 0 {
		return nil
	}
	busy, err := p.busyTargets(ctx, p.q.name, unknown)
	for _, target := range unknown {
		g.busy[target] = busy[target]
	}
	return err
}

// add shares out the groups' room and the free targets afresh, in claim order.
func (g *gathering) add(more []Candidate, room GroupRoom) {
	all := slices.Concat(g.kept, g.waiters, more)
	slices.SortStableFunc(all, func(a, b Candidate) int { return a.compare(b.Place) })
	g.kept, g.waiters = nil, nil
	seats, taken := map[string]int{}, maps.Clone(g.busy)
	for _, c := range all {
		switch {
		case seats[c.Group] >= room.Room(c.Group):
		case c.Target != "" && taken[c.Target]:
			g.waiters = append(g.waiters, c)
		default:
			seats[c.Group]++
			taken[c.Target] = true
			g.kept = append(g.kept, c)
		}
	}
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
	groups, done, err := p.scanOrList(ctx, g, now)
	if done || err != nil {
		return err
	}
	ungrouped, err := p.readUngrouped(ctx, now)
	if err == nil {
		err = p.gather(ctx, g, ungrouped)
	}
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
		merged := len(groups)
		groups = p.stillOpen(g, groups)
		if len(groups) == 0 || len(groups) == merged || len(g.kept) >= p.want.Max && !placeOf(raws[len(raws)-1]).isBefore(g.kept[p.want.Max-1].Place) {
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
