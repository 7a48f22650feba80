// Package expr builds the parts of MongoDB filters and pipelines that the store uses often.
package expr

import (
	"maps"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// Merge returns a new document with the fields of all. Of two with one name, the later wins.
func Merge(documents ...bson.M) bson.M {
	merged := bson.M{}
	for _, d := range documents {
		maps.Copy(merged, d)
	}
	return merged
}

// In matches a field that has one of values.
func In[T any](values []T) bson.M { return bson.M{"$in": values} }

// BoolOrMissing matches a boolean field that may be missing when it is false.
func BoolOrMissing(value bool) bson.M {
	if value {
		return bson.M{"$eq": true}
	}
	return bson.M{"$ne": true}
}

// StringOrMissing matches a string field that may be missing when it is empty.
func StringOrMissing(value string) bson.M {
	if value == "" {
		return bson.M{"$in": bson.A{"", nil}}
	}
	return bson.M{"$eq": value}
}

// Literal keeps a value from being read as a field path or an operator inside
// a pipeline. Everything that comes from outside must go through it.
func Literal[T any](value T) bson.M { return bson.M{"$literal": value} }

// FromNow is the pipeline expression for the database's time plus d.
func FromNow(d time.Duration) bson.M { return bson.M{"$add": bson.A{"$$NOW", d.Milliseconds()}} }

// Reached is the pipeline test that a time has come. It is true for a missing time.
func Reached[T string | bson.M](when T) bson.M { return bson.M{"$lte": bson.A{when, "$$NOW"}} }

// Amend is the pipeline expression for the object at path with fields changed.
func Amend(path string, fields bson.M) bson.M { return bson.M{"$mergeObjects": bson.A{path, fields}} }

// And is the pipeline test that all of tests hold. Each is an expression, a field's path or a boolean.
func And(tests ...any) bson.M { return bson.M{"$and": tests} }

// Or is the pipeline test that one of tests holds.
func Or(tests ...any) bson.M { return bson.M{"$or": tests} }

// Not is the pipeline test that test does not hold. A missing field does not.
func Not(test any) bson.M { return bson.M{"$not": bson.A{test}} }

// If is the pipeline expression for one of two values.
func If(test, then, otherwise any) bson.M { return bson.M{"$cond": bson.A{test, then, otherwise}} }

// IsA is the pipeline test of a field's type. It keeps a damaged document from
// failing a whole command.
func IsA(path, bsonType string) bson.M { return bson.M{"$eq": bson.A{bson.M{"$type": path}, bsonType}} }

// ListAt is the pipeline expression for the array at path, or an empty one if anything else is there.
func ListAt(path string) bson.M { return If(IsA(path, "array"), path, bson.A{}) }
