package garbage

import (
	"runtime"
	"runtime/metrics"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestTheCollectorFollowsTheLiveHeap(t *testing.T) {
	awaitPercent := func(low, high uint64) {
		require.Eventually(t, func() bool {
			runtime.GC()
			setting := []metrics.Sample{{Name: "/gc/gogc:percent"}}
			metrics.Read(setting)
			return low <= setting[0].Value.Uint64() && setting[0].Value.Uint64() <= high
		}, time.Minute, 10*time.Millisecond)
	}
	t.Setenv("GOGC", "")
	Bound()
	held := make([]byte, 4*allowance-len(ballast))
	awaitPercent(20, 25)
	runtime.KeepAlive(held)
	awaitPercent(100, 100)
	require.Equal(t, minPercent, percentFor(8<<30))
}
