package render_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/signal-spindle/spindle/cmd/spindle/internal/render"
	"github.com/signal-spindle/spindle/store"
)

func TestACutListClaimsNoMoreThanWasCounted(t *testing.T) {
	extent := render.Extent{Listed: 50, Next: "B"}
	assert.Contains(t, extent.Cut(store.Count{Signals: 51}), "the newest 50 of 51 that match.")
	assert.Contains(t, extent.Cut(store.Count{Signals: 900, AtLeast: true}), "the newest 50 of at least 900 that match.")
	assert.Contains(t, extent.Cut(store.Count{Signals: 3, AtLeast: true}), "the newest 50. ")
	assert.Empty(t, extent.Cut(store.Count{Signals: 50}))
}

func TestAScansPagesAddUp(t *testing.T) {
	var extent render.Extent
	extent.Add(store.Page{Signals: make([]store.Signal, 1), Next: "B", Scan: &store.Scan{Examined: 10}})
	extent.Add(store.Page{Next: "A", Scan: &store.Scan{Examined: 5, Reached: now}})
	assert.Regexp(t, `read 15 signals, back to 2030-01-02T03:04:05Z, and found 1\..*\n.* --after A\n`, extent.Unfinished())
}
