package store

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// maxMergedRanges is how many ranges of an index the server will merge in order. Given
// more, it reads all of them to the end, and sorts.
const maxMergedRanges = 200

// scansOfQueues returns scans of the index by phase, which has a range for each phase of each
// queue. It groups the queues by their newest signals, so that a first page needs few of the scans.
func (s *Store) scansOfQueues(ctx context.Context, scope Scope, phases []Phase, query bson.M) (scans []*scan, err error) {
	newest, err := s.newestByQueue(ctx, scope, phases, query)
	if err != nil {
		return nil, err
	}
	queues := slices.SortedFunc(maps.Keys(newest), func(a, b string) int {
		return cmp.Or(compareIDs(newest[b], newest[a]), strings.Compare(a, b))
	})
	for some := range slices.Chunk(queues, maxMergedRanges/len(phases)) {
		sc := &scan{index: schema.ByPhase, query: expr.Merge(query, bson.M{"phase": expr.In(phases), "queue": expr.In(some)})}
		if len(scans) > 0 {
			sc.ceiling = newest[some[0]]
		}
		scans = append(scans, sc)
	}
	return scans, nil
}

// A queueHead is a queue, and an id that none of its signals in question is newer than.
type queueHead struct {
	Queue string        `bson:"_id"`
	ID    bson.RawValue `bson:"id"`
}

// newestByQueue returns the head of each queue that has signals in any of phases, among the ids that
// query allows. For the queues of a scope it leaves the heads unknown.
func (s *Store) newestByQueue(ctx context.Context, scope Scope, phases []Phase, query bson.M) (map[string]bson.RawValue, error) {
	newest := map[string]bson.RawValue{}
	if scope != nil { // its queues are few, and known
		for _, queue := range scope {
			newest[queue] = bson.RawValue{}
		}
		return newest, nil
	}
	ids := idConditions(query)
	for _, phase := range phases {
		heads, err := s.queueHeads(ctx, expr.Merge(ids, bson.M{"phase": phase}))
		if err != nil {
			return nil, err
		}
		for _, h := range heads {
			if id, known := newest[h.Queue]; !known || compareIDs(h.ID, id) > 0 {
				newest[h.Queue] = h.ID
			}
		}
	}
	return newest, nil
}

func (s *Store) queueHeads(ctx context.Context, filter bson.M) ([]queueHead, error) {
	if !s.db.Sharded() {
		return db.Aggregate[queueHead](ctx, s.db, s.db.Signals, through(schema.ByPhase), firstOfEachQueue(filter, newestFirst)...)
	}
	// The newest signal of all has to stand in for each queue's own.
	heads, err := db.Aggregate[queueHead](ctx, s.db, s.db.Signals, through(schema.ByPhase), eachQueue(filter)...)
	if err != nil || len(heads) == 0 {
		return nil, err
	}
	newest, err := s.db.ReadAll(ctx, schema.ByID, bson.M{}, db.Project("_id").SetSort(newestFirst).SetLimit(1))
	if err != nil || len(newest) == 0 {
		return nil, err
	}
	return seq.Map(heads, func(h queueHead) queueHead { return queueHead{h.Queue, newest[0].Lookup("_id")} }), nil
}

var newestFirst, oldestFirst = schema.Keys("-_id"), schema.Keys("_id")

// soundQueues drops the rows whose _id is a damaged queue. The server would move a $match
// in front of the grouping, and then could not seek.
var soundQueues = bson.M{"$redact": expr.If(expr.IsA("$_id", "string"), "$$KEEP", "$$PRUNE")}

// eachQueue is the pipeline for a row from each queue that has a signal which filter matches, with
// its name as _id. If filter has one phase, and otherwise only queues and ids, the server seeks
// through the index by phase, and examines one key a queue.
func eachQueue(filter bson.M) []bson.M {
	return []bson.M{{"$match": filter}, {"$group": bson.M{"_id": "$queue"}}, soundQueues}
}

// firstOfEachQueue is eachQueue with the id and fields of each queue's first such signal.
// Through a mongos it reads every signal.
func firstOfEachQueue(filter bson.M, order bson.D, fields ...string) []bson.M {
	row := bson.M{"_id": "$queue", "id": bson.M{"$first": "$_id"}}
	for _, field := range fields {
		row[field] = bson.M{"$first": "$" + field}
	}
	byQueue := append(bson.D{{Key: "queue", Value: order[0].Value}}, order...)
	return []bson.M{{"$match": filter}, {"$sort": byQueue}, {"$group": row}, soundQueues}
}

// askEachQueue runs a pipeline on the signals of each queue that has some which match
// among, all in one command. It returns the rows, each with its queue as its _id.
func askEachQueue[Row any](ctx context.Context, s *Store, among bson.M, pipeline ...bson.M) ([]Row, error) {
	return db.Aggregate[Row](ctx, s.db, s.db.Signals, through(schema.ByPhase), append(eachQueue(among),
		bson.M{"$lookup": bson.M{"from": schema.Signals, "localField": "_id", "foreignField": "queue", "pipeline": pipeline, "as": "row"}},
		bson.M{"$unwind": "$row"},
		bson.M{"$replaceWith": expr.Amend("$row", bson.M{"_id": "$_id"})})...)
}

// through runs a pipeline on an index, in as few round trips as it can.
func through(index string) *options.AggregateOptionsBuilder {
	return options.Aggregate().SetHint(index).SetBatchSize(math.MaxInt32)
}
