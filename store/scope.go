package store

import (
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/store/internal/expr"
)

// A Scope lists the queues that a caller may know of. Nil stands for every queue, and an empty list
// for none. To that caller, a signal or a schedule of another queue does not exist.
type Scope []string

// Has reports whether queue is in s.
func (s Scope) Has(queue string) bool { return s == nil || slices.Contains(s, queue) }

// only narrows s to one queue, unless that is "".
func (s Scope) only(queue string) Scope {
	switch {
	case queue == "":
		return s
	case s.Has(queue):
		return Scope{queue}
	}
	return Scope{}
}

// and returns the queues that are in both s and other.
func (s Scope) and(other Scope) Scope {
	if s == nil {
		return other
	}
	return slices.DeleteFunc(slices.Clone(s), func(queue string) bool { return !other.Has(queue) })
}

// at matches the documents whose field is a queue in s.
func (s Scope) at(field string) bson.M {
	switch {
	case s == nil:
		return bson.M{}
	case len(s) == 1:
		return bson.M{field: s[0]}
	}
	return bson.M{field: expr.In(s)}
}
