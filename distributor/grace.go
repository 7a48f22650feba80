package distributor

import (
	"sync"
	"time"
)

// grace decides when workers have had their chance to report. It is safe for concurrent use.
//
// The usual chance is one unbroken heartbeat. A link that fails more often than that
// never gives one, so a whole reclaim window in pieces counts too.
type grace struct {
	cfg Config

	mu         sync.Mutex
	lastAnswer time.Time
	missed     bool
	ends       time.Time
	pieces     pieces
}

// pieces adds up the time between outages, for as long as grace does not end.
type pieces struct {
	// The database has answered for total since its clock showed since.
	since time.Time
	total time.Duration
	// asOf is the latest time after which it has answered for a whole window.
	asOf time.Time
}

func newGrace(cfg Config) *grace { return &grace{cfg: cfg} }

// outage notes that the database did not answer.
func (g *grace) outage() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.missed = true
}

// clockStep is outage for a step of the database's clock, which also makes its earlier times useless.
func (g *grace) clockStep() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.missed, g.pieces = true, pieces{}
}

// answered notes a probe that found the database's time to be at. It returns the time as of which
// claims may be reclaimed: at itself if grace is over, and otherwise an earlier time or zero.
//
// A long silence counts as an outage too: the driver and mongos ride
// out a short one without an error, and a frozen process sees none.
func (g *grace) answered(at time.Time) (reclaimAsOf time.Time) {
	g.mu.Lock()
	defer g.mu.Unlock()
	now := time.Now()
	switch silence := now.Sub(g.lastAnswer); {
	case g.lastAnswer.IsZero():
		g.ends = now.Add(g.cfg.Heartbeat)
	case g.missed || silence > g.cfg.probeEvery()+g.cfg.Heartbeat:
		g.ends = now.Add(g.cfg.gracePeriod())
	default:
		g.pieces.total += silence
	}
	g.lastAnswer, g.missed = now, false

	switch {
	case !now.Before(g.ends):
		g.pieces = pieces{}
		return at
	case g.pieces.since.IsZero():
		g.pieces = pieces{since: at}
	case g.pieces.total/3 >= g.cfg.gracePeriod() && g.pieces.total >= g.cfg.ReclaimAfter:
		g.pieces = pieces{since: at, asOf: g.pieces.since}
	}
	return g.pieces.asOf
}
