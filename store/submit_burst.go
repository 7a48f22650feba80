package store

import (
	"slices"
	"time"
)

// An occurrence is a request, and the place for its result.
type occurrence struct {
	Request
	result *Result
}

// A burst is the occurrences of a batch that belong in one signal, in order.
type burst []occurrence

func groupIntoBursts(reqs []Request, results []Result) []burst {
	bursts := make([]burst, 0, len(reqs))
	index := make(map[identity]int, len(reqs))
	for i, req := range reqs {
		o, id := occurrence{req, &results[i]}, identity{req.Queue, req.Target, req.Fingerprint}
		if at, seen := index[id]; seen && req.Fingerprint != "" {
			bursts[at] = append(bursts[at], o)
		} else {
			index[id] = len(bursts)
			bursts = append(bursts, burst{o})
		}
	}
	return bursts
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
