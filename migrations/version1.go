package migrations

import (
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/schema"
)

var (
	present  = bson.M{"$exists": true}
	nonEmpty = bson.M{"$gt": ""}
)

// version1 creates the indexes, and with them the collections. All but one are
// partial, so that a signal pays only for the features that it uses.
var version1 = []index{
	onSignals(schema.Ready, bson.M{"phase": schema.Pending, "parked": false}, "queue", "-priority", "runAt"),
	onSignals(schema.Hold, bson.M{"holds": true}, "queue", "lane", "target", "fingerprint"),
	onSignals(schema.TargetLock, bson.M{"phase": schema.Processing, "target": nonEmpty}, "queue", "lane", "target"),
	onSignals(schema.TargetLine, bson.M{"phase": schema.Pending, "target": nonEmpty}, "parked", "queue", "target", "-priority", "runAt"),
	onSignals(schema.ByPhase, nil, "phase", "queue", "_id"),
	onSignals(schema.ByFingerprint, bson.M{"fingerprint": nonEmpty}, "fingerprint", "_id"),
	onSignals(schema.ByTarget, bson.M{"target": nonEmpty}, "target", "_id"),
	onSignals(schema.ByWorker, bson.M{"claimedBy": nonEmpty}, "claimedBy", "_id"),
	onSignals(schema.Troubled, bson.M{"history": present}, "_id", "queue"),
	onSignals(schema.Review, bson.M{"requiresManualReview": true}, "requiresManualReview", "_id"),
	expiryOf(schema.Signals), expiryOf(schema.Streaks), expiryOf(schema.Counters), expiryOf(schema.Workers),
}
