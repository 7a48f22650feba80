package wire

import (
	"reflect"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/signal-spindle/spindle/store"
)

func TestEveryLimitHasARowWithItsJSONName(t *testing.T) {
	require.Equal(t, namesOf(reflect.TypeFor[store.Limits]()), limitNames)
}

func TestLimitsText(t *testing.T) {
	tenASecond := store.Pace{Starts: 10, Per: time.Second}
	for want, limits := range map[string]store.Limits{
		"":                      {},
		"10/s":                  {Rate: tenASecond, Burst: 1},
		"each group: 2 at once": {GroupConcurrency: 2},
		"3 at once, 10/s in bursts of 5; each group: 10/s": {Concurrency: 3, Rate: tenASecond, Burst: 5, GroupRate: tenASecond},
	} {
		assert.Equal(t, want, LimitsText(limits))
	}
}
