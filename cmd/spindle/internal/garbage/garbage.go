// Package garbage keeps a process's memory near what it really uses.
//
// By default Go lets garbage grow as large as the live heap before it collects, which would double
// every budget of bytes. A fixed GOMEMLIMIT would cure that only near the limit, and a low GOGC
// would make a small process collect all the time.
package garbage

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

const (
	// allowance is how much garbage may gather, unless that is under minPercent of the live heap.
	allowance = 48 << 20
	// minPercent bounds what collecting costs a large heap.
	minPercent = 15
)

// ballast counts as live, so that a process with a few MiB in use does not collect many times a second.
// It is never touched, and so takes no memory. A high GOGC would overshoot when the heap grows at once.
var ballast []byte

// Bound adjusts the collector after each of its cycles, for the rest of the process's
// life. It does nothing if the user has set GOGC.
func Bound() {
	if os.Getenv("GOGC") == "" {
		ballast = make([]byte, allowance/3)
		adjust(100)
	}
}

// adjust is given the collector's setting so far.
func adjust(percent int) {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	next := percentFor(live[0].Value.Uint64())
	if next != percent {
		debug.SetGCPercent(next) // this stops the world for a moment
	}
	// Nothing refers to this object, so the next cycle calls adjust again.
	runtime.AddCleanup(new(*byte), adjust, next)
}

func percentFor(live uint64) int {
	return int(max(minPercent, 100*allowance/max(live, allowance)))
}
