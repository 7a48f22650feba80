package store

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// A dependent has an edge to each of its dependencies, in a collection of their own, and only
// counts in its document. So the end of one dependency costs the same in a join of any size.
//
// No ending is missed. A submission gives each dependency the flag HasDependents before its edges are
// stored. From then on every write that ends or revives the dependency marks it as unsettled, and so does
// the submitter if it finds it ended after the commit. One transaction then moves edges and counts together,
// and removes the mark once no edge is out of date. The sweep finds what a crash has left.

// Dependencies counts the signals that one comes after.
type Dependencies struct {
	// Total counts them all.
	Total int `bson:"total" json:"total"`
	// Unfinished counts those that have not ended. One that is Blocked, or awaits review, has not.
	Unfinished int `bson:"unfinished" json:"unfinished"`
	// Failed counts those that have ended without completing.
	Failed int `bson:"failed" json:"failed"`
}

// IsZero reports whether there are none.
func (d Dependencies) IsZero() bool { return d.Total == 0 }

func (d *Dependencies) add(state edgeState, n int) {
	switch state {
	case edgeOpen:
		d.Unfinished += n
	case edgeFailed:
		d.Failed += n
	case edgeCompleted, edgeSpent:
	}
}

// alike matches a signal whose counts lead to the same decisions as d.
func (d Dependencies) alike() bson.M {
	if d.IsZero() {
		return nil
	}
	some := func(n int) bson.M {
		if n > 0 {
			return bson.M{"$gt": 0}
		}
		return bson.M{"$lte": 0}
	}
	return bson.M{"dependencies.unfinished": some(d.Unfinished), "dependencies.failed": some(d.Failed)}
}

// Chain returns copies of reqs in which each comes after the one before it, besides what
// its own After names. It gives a Ref to any that has none. Submit them as one batch.
func Chain(reqs ...Request) []Request {
	chain := slices.Clone(reqs)
	for i := range chain {
		if chain[i].Ref == "" {
			chain[i].Ref = rand.Text()
		}
		if i > 0 && !slices.Contains(chain[i].After, chain[i-1].Ref) {
			chain[i].After = slices.Concat([]string{chain[i-1].Ref}, chain[i].After)
		}
	}
	return chain
}

// An edgeState says how a dependency stands.
type edgeState string

const (
	edgeOpen      edgeState = "open"
	edgeCompleted edgeState = "completed"
	edgeFailed    edgeState = "failed"
	// edgeSpent is for a dependent that will never run again, and so keeps its dependency no longer.
	edgeSpent edgeState = "spent"
)

// news is what a signal's dependents need to know of it.
type news struct {
	State edgeState `bson:"told"`
	// Cause is that of a signal which was itself cancelled for a dependency.
	Cause string `bson:"cause"`
}

func (s *Signal) news() news {
	switch {
	case s.Phase == Completed:
		return news{State: edgeCompleted}
	case !s.ended():
		return news{State: edgeOpen}
	case s.cancelledForDependency():
		return news{edgeFailed, s.CancelCause}
	}
	return news{State: edgeFailed}
}

// outdates matches the edges that have yet to be told n. A completion is final.
func (n news) outdates() []bson.M {
	switch n.State {
	case edgeOpen:
		return []bson.M{{"told": edgeFailed}}
	case edgeFailed:
		return []bson.M{{"told": edgeOpen}, {"told": edgeFailed, "cause": bson.M{"$ne": n.Cause}}}
	default:
		return []bson.M{{"told": expr.In([]edgeState{edgeOpen, edgeFailed})}}
	}
}

func (s *Signal) cancelledForDependency() bool {
	return s.Phase == Cancelled && s.CancelReason == CancelDependency
}

// doomed reports whether s cannot run unless one of its dependencies is retried.
func (s *Signal) doomed() bool { return s.Dependencies.Failed > 0 && !s.AfterFailure }

func refuseDoomed(signal *Signal) error {
	if signal.doomed() {
		return &refusal{ErrWrongPhase, "a signal that it depends on has not completed: retry that one"}
	}
	return nil
}

// isKeptBySweep reports whether s, once it has ended, has keptUntil in place of expireAt.
func (s *Signal) isKeptBySweep() bool { return s.HasDependents || s.cancelledForDependency() }

// An edge says that one signal comes after another.
type edge struct {
	// ID is the dependent's, and then the dependency's position in its After.
	ID string `bson:"_id"`
	// Signal, Queue and Lane are the dependent's address.
	Signal string `bson:"signal"`
	Queue  string `bson:"queue"`
	Lane   int    `bson:"lane"`
	// Bytes is the size of the dependent's payload.
	Bytes int `bson:"bytes"`
	// AfterFailure is the dependent's.
	AfterFailure bool `bson:"afterFailure,omitempty"`

	Dependency string `bson:"dependency"`
	// Ref is what the request called the dependency, unless that was its id.
	Ref string `bson:"ref,omitempty"`
	// Told is the news that the dependent's counts have taken in.
	Told news `bson:",inline"`
	// CheckAt is when the sweep next looks whether that is true, and whether the dependent is gone.
	CheckAt time.Time `bson:"checkAt"`
}

func edgeID(dependent string, position int) string {
	return fmt.Sprintf("%s/%05d", dependent, position)
}

func (e edge) dependent() db.Address { return db.Address{ID: e.Signal, Queue: e.Queue, Lane: e.Lane} }

// cause identifies the signal whose failure e has told of.
func (e edge) cause() string { return cmp.Or(e.Told.Cause, e.Dependency) }
