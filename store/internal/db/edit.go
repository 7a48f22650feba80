package db

import (
	"maps"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// An Edit is a write to one signal, with values of its own. It names only top-level fields.
type Edit struct {
	Address
	// Token is the one that the signal must have. If it is empty, the signal must have none.
	Token string
	// Set replaces fields, and Add adds to numbers.
	Set, Add bson.M
	// Append adds an entry to each list, which then keeps only its last ListLength.
	Append bson.M
	// Unset removes fields.
	Unset []string
	// Stamp, if set, names a field that gets the server's time.
	Stamp string
}

// ListLength is how many entries [Edit.Append] keeps.
const ListLength = 20

// Appending is the $push that adds an entry to a list, and keeps only the last [ListLength].
func Appending[T any](entry T) bson.M { return bson.M{"$each": []T{entry}, "$slice": -ListLength} }

// Edits returns the statements that make each edit whose signal meets conditions. It is [DB.Updates]
// for writes that differ. Edits of one shape share an updateMany, which looks up each signal's values
// in a table, at less than half the cost of an updateOne each. Of two edits of one signal, either may be left out.
func (d *DB) Edits(edits []Edit, conditions bson.M) (statements []mongo.WriteModel) {
	for _, alike := range seq.GroupBy(edits, Edit.shape) {
		if d.topology != sharded && len(alike) > 1 {
			statements = append(statements, editMany(alike, conditions))
			continue
		}
		for _, e := range alike {
			statements = append(statements, editOne(e, conditions))
		}
	}
	return statements
}

// shape names the fields that a pipeline must spell out. Those of Set need not be.
func (e Edit) shape() [4]string {
	names := func(fields bson.M) string { return strings.Join(slices.Sorted(maps.Keys(fields)), " ") }
	return [...]string{names(e.Add), names(e.Append), strings.Join(e.Unset, " "), e.Stamp}
}

func editOne(e Edit, conditions bson.M) mongo.WriteModel {
	push := bson.M{}
	for list, entry := range e.Append {
		push[list] = Appending(entry)
	}
	filter := e.Where(expr.Merge(conditions, bson.M{"token": expr.StringOrMissing(e.Token)}))
	update := bson.M{"$set": e.Set, "$inc": expr.Merge(e.Add), "$push": push, "$unset": schema.Keys(e.Unset...)}
	if e.Stamp != "" {
		update["$currentDate"] = bson.M{e.Stamp: true}
	}
	return mongo.NewUpdateOneModel().SetFilter(filter).SetUpdate(update).SetHint(schema.ByID)
}

func editMany(edits []Edit, conditions bson.M) mongo.WriteModel {
	ids := seq.Map(edits, func(e Edit) string { return e.ID })
	tokens := seq.Map(edits, func(e Edit) string { return e.Token })
	filter := bson.M{
		"_id": expr.In(ids), "$and": bson.A{expr.Merge(conditions)},
		"$expr": bson.M{"$eq": bson.A{bson.M{"$ifNull": bson.A{"$token", ""}}, lookUp(ids, tokens)}},
	}

	type row struct {
		Set    bson.M `bson:"set"`
		Add    bson.M `bson:"add,omitempty"`
		Append bson.M `bson:"append,omitempty"`
	}
	rows := seq.Map(edits, func(e Edit) row { return row{e.Set, e.Add, e.Append} })
	computed := bson.M{}
	for number := range edits[0].Add {
		computed[number] = bson.M{"$add": bson.A{bson.M{"$ifNull": bson.A{"$" + number, 0}}, "$$row.add." + number}}
	}
	for list := range edits[0].Append {
		longer := bson.M{"$concatArrays": bson.A{bson.M{"$ifNull": bson.A{"$" + list, bson.A{}}}, bson.A{"$$row.append." + list}}}
		computed[list] = bson.M{"$slice": bson.A{longer, -ListLength}}
	}
	if stamp := edits[0].Stamp; stamp != "" {
		computed[stamp] = "$$NOW"
	}
	pipeline := []bson.M{{"$replaceWith": bson.M{"$let": bson.M{
		"vars": bson.M{"row": lookUp(ids, rows)},
		"in":   bson.M{"$mergeObjects": bson.A{"$$ROOT", "$$row.set", computed}},
	}}}}
	if unset := edits[0].Unset; len(unset) > 0 {
		pipeline = append(pipeline, bson.M{"$unset": unset})
	}
	return mongo.NewUpdateManyModel().SetFilter(filter).SetUpdate(pipeline).SetHint(schema.ByID)
}

// lookUp is the pipeline expression for the value that has the place of the document's id.
func lookUp[T any](ids []string, values []T) bson.M {
	return bson.M{"$arrayElemAt": bson.A{expr.Literal(values), bson.M{"$indexOfArray": bson.A{expr.Literal(ids), "$_id"}}}}
}
