package store

import (
	"slices"
	"time"
)

// An occurrence is a request, and the place for its result.
type occurrence struct {
	Request
	result *Result
	// stored, if set, is called once all is done for the result, so that its caller need not wait for the rest of a batch.
	stored func()
	// ticket is set in a [Batch].
	ticket ticket
	// links is set in a batch that is stored whole.
	links links
}

// answered reports whether o is known to be stored, or refused.
func (o occurrence) answered() bool { return o.result.ID != "" || o.result.Refusal != nil }

func unanswered(all []occurrence) []occurrence {
	if !slices.ContainsFunc(all, occurrence.answered) {
		return all
	}
	return slices.DeleteFunc(slices.Clone(all), occurrence.answered)
}

// A burst is the occurrences of a batch that belong in one signal, in order.
type burst []occurrence

func groupIntoBursts(all []occurrence) []burst {
	bursts := make([]burst, 0, len(all))
	index := make(map[identity]int, len(all))
	for i := range all {
		o := &all[i]
		id := identity{o.Queue, o.Target, o.Fingerprint}
		if at, seen := index[id]; seen && o.Fingerprint != "" {
			bursts[at] = append(bursts[at], *o)
		} else {
			index[id] = len(bursts)
			bursts = append(bursts, all[i:i+1:i+1])
		}
	}
	for _, b := range bursts {
		for i := range b {
			b[i].ticket.lastOfBurst = b[len(b)-1].ticket.id
		}
	}
	return bursts
}

// alike counts the occurrences at the start of b that agree on approval. Only those can share a write.
func (b burst) alike() int {
	if n := slices.IndexFunc(b, func(o occurrence) bool { return o.NeedsApproval != b[0].NeedsApproval }); n >= 0 {
		return n
	}
	return len(b)
}

func (b burst) refuse(err error) {
	for _, o := range b {
		*o.result = Result{Refusal: err}
	}
}

// keepRefusals empties the other results, of which none is stored.
func (b burst) keepRefusals() {
	for _, o := range b {
		*o.result = Result{Refusal: o.result.Refusal}
	}
}

// deliver tells the callers of those that are answered.
func (b burst) deliver() {
	for _, o := range b {
		if o.stored != nil && o.answered() {
			o.stored()
		}
	}
}

func (b burst) newest() time.Time { return b.latest(repeatRules{oncePerIncident: true}).OccurredAt }

func (b burst) identity() identity { return identity{b[0].Queue, b[0].Target, b[0].Fingerprint} }

func (b burst) rules() (rules repeatRules) {
	for _, o := range b {
		rules = rules.with(repeatRules{o.OncePerIncident, o.RunAgain})
	}
	return rules
}

// latest returns the occurrence whose payload a successor with these rules takes.
func (b burst) latest(rules repeatRules) occurrence {
	if rules.oncePerIncident {
		return slices.MaxFunc(b, func(x, y occurrence) int { return x.OccurredAt.Compare(y.OccurredAt) })
	}
	return b[len(b)-1]
}
