package dispatch

import (
	"cmp"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// Ready matches the signals of a queue that can be claimed now, and also meet conditions.
func Ready(queue string, conditions bson.M) bson.M {
	return expr.Merge(bson.M{"queue": queue, "phase": schema.Pending, "parked": false, "$expr": expr.Reached("$runAt")}, conditions)
}

// ClaimOrder is the order of the ready index within a queue.
var ClaimOrder = schema.Keys("-priority", "runAt")

// A Place is a position in the claim order.
type Place struct {
	Priority int
	RunAt    time.Time
}

// placeOf leaves a field that is damaged at zero.
func placeOf(raw bson.Raw) Place {
	priority, _ := raw.Lookup("priority").AsInt64OK()
	runAt, _ := raw.Lookup("runAt").TimeOK()
	return Place{int(priority), runAt}
}

func (p Place) compare(other Place) int {
	return cmp.Or(cmp.Compare(other.Priority, p.Priority), p.RunAt.Compare(other.RunAt))
}

func (p Place) isBefore(other Place) bool { return p.compare(other) < 0 }

// A Candidate is a signal that was ready when it was read, with what its claim depends on.
type Candidate struct {
	db.Address
	Place
	Target  string
	Kind    string
	Group   string
	Attempt int
	// Bytes is the size of its document.
	Bytes int
	// Suspicion is the signal's, or "".
	Suspicion string
	// WasLocked says that the last try to claim it met a transaction.
	WasLocked bool
	// NeedsAcknowledgement keeps the claim from being its own acknowledgement: a lost reply
	// would spend the signal's last spin, or the signal can expire.
	NeedsAcknowledgement bool
}

// candidateFields are those of a Candidate, and those that must be sound before a claim.
var candidateFields = append(schema.Keys(
	"queue", "lane", "target", "kind", "group", "priority", "runAt", "fence", "attempt", "maxAttempts", "atMostOnce", "startBy", "spun", "suspicion",
	"waitingFor", "needsApproval", "approvedAt", "dependencies", "afterFailure", "deleted",
), sizeProjection)

var sizeProjection = bson.E{Key: SizeField, Value: bson.M{"$bsonSize": "$$ROOT"}}

// SizeField has the size of the whole document, in what [Rules.Decode] is given.
const SizeField = "bytes"
