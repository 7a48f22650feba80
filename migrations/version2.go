package migrations

import (
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/schema"
)

// version2 only adds indexes, and no signal of version 1 is in the unique one. So
// processes of version 1 can go on working through the migration.
var version2 = []index{
	onSignals(schema.Newest,
		bson.M{"$or": bson.A{bson.M{"successor": true}, sorted(bson.M{"holds": true, "newest": true})}},
		"queue", "lane", "target", "fingerprint"),
	onSignals(schema.StartBy,
		bson.M{"startBy": present, "attempt": 0, "phase": bson.M{"$in": bson.A{schema.Waiting, schema.Pending}}},
		"startBy"),
	onSignals(schema.Suspects, bson.M{"phase": schema.Processing, "suspicion": nonEmpty}, "claimedBy", "suspicion"),
	onSignals(schema.ByPastWorker, bson.M{"history.worker": nonEmpty}, "history.worker", "_id"),
	onSignals(schema.ByKind, bson.M{"kind": nonEmpty}, "kind", "_id"),
	onSignals(schema.ByLabel, bson.M{"labels": present}, "labels", "_id"),
	onSignals(schema.ByGroup, bson.M{"group": nonEmpty}, "group", "_id"),
	onSignals(schema.BySchedule, bson.M{"schedule": nonEmpty}, "schedule", "_id"),
	onSignals(schema.GroupLine, bson.M{"phase": schema.Pending, "parked": false, "group": nonEmpty}, "queue", "group", "-priority", "runAt"),
	onSignals(schema.Unsettled, bson.M{"unsettled": true}, "unsettled", "_id"),
	onSignals(schema.KeptUntil, bson.M{"keptUntil": present}, "keptUntil"),
	onSignals(schema.Reclaimed, bson.M{"reclaimedAt": present}, "reclaimedAt"),
	onSignals(schema.Deleted, bson.M{"deleted": true}, "deleted", "phase", "queue"),
	onSignals(schema.Unaudited, bson.M{"unaudited.id": present}, "_id", "lane"),
	{schema.Queues, schema.Unaudited, bson.M{"unaudited.id": present}, []string{"_id", "paused"}},
	{schema.Audit, schema.BySignal, bson.M{"signal": nonEmpty}, []string{"signal", "_id"}},
	{schema.Audit, schema.BySchedule, bson.M{"schedule": nonEmpty}, []string{"schedule", "_id"}},
	{schema.Audit, schema.ByActor, nil, []string{"actor", "_id"}},
	{schema.Audit, schema.ByQueue, nil, []string{"queue", "_id"}},
	expiryOf(schema.Audit),
	expiryOf(schema.Sessions),
	{schema.Edges, schema.ByDependency, nil, []string{"dependency", "told", "cause"}},
	{schema.Edges, schema.FailedEdges, bson.M{"told": "failed"}, []string{"signal"}},
	{schema.Edges, schema.CheckAt, nil, []string{"checkAt"}},
	expiryOf(schema.Groups),
	{schema.Schedules, schema.CheckAt, nil, []string{"checkAt"}},
	{schema.Journal, schema.CheckAt, nil, []string{"checkAt"}},
	{schema.IdempotencyKeys, schema.CheckAt, nil, []string{"checkAt"}},
}
