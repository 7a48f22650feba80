package db

import (
	"context"
	"crypto/rand"
	"sync"
	"sync/atomic"
	"time"

	"github.com/oklog/ulid/v2"
)

// A clock follows the database's time, for writes that cannot ask for $$NOW:
// inserts, and updates that would be a fifth slower as pipelines. It adds
// monotonic time to a recent reading, so it can lag by the trip of that reading,
// and the local wall clock has no say.
//
// What a claim's safety rests on, claimedAt and an extended timeout, is always
// stamped by the server itself.
type clock struct {
	reading atomic.Pointer[reading]

	idsMu  sync.Mutex
	ids    *ulid.MonotonicEntropy
	lastMs uint64
}

type reading struct{ database, local time.Time }

// ReadingLasts is how long [DB.Now] goes by one reading, and so how long it can miss a step of the clock.
const ReadingLasts = time.Second

// Now returns the database's time, and asks for it first if the last reading is old.
func (d *DB) Now(ctx context.Context) (time.Time, error) {
	if time.Since(d.clock.reading.Load().local) > ReadingLasts {
		if _, err := d.hello(ctx); err != nil {
			return time.Time{}, err
		}
	}
	return d.At(time.Now()), nil
}

// At returns what the database's clock showed at a local instant, by the last reading.
func (d *DB) At(local time.Time) time.Time {
	r := d.clock.reading.Load()
	return r.database.Add(local.Sub(r.local)).Truncate(time.Millisecond)
}

// NewID returns a ULID. Ids sort by the database's time, which lets listings
// page by id, and those of one process sort in the order that they were made.
func (d *DB) NewID() string {
	c := &d.clock
	c.idsMu.Lock()
	defer c.idsMu.Unlock()
	if c.ids == nil {
		c.ids = ulid.Monotonic(rand.Reader, 0)
	}
	c.lastMs = max(c.lastMs, ulid.Timestamp(d.At(time.Now())))
	for ; ; c.lastMs++ { // repeats only when a millisecond's 80 bits overflow
		if id, err := ulid.New(c.lastMs, c.ids); err == nil {
			return id.String()
		}
	}
}

// FirstIDAt sorts before every id made at t or later.
func FirstIDAt(t time.Time) string {
	var id ulid.ULID
	_ = id.SetTime(uint64(max(t.UnixMilli(), 0))) // fails only past the year 10889
	return id.String()
}
