package bench

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/testdb"
)

const workerArg = "bench-worker"

func TestMain(m *testing.M) {
	if slices.Contains(os.Args, workerArg) {
		if err := Work(context.Background(), os.Stdin, os.Stdout); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	os.Exit(testdb.Main(m))
}

// This checks that each case runs and cleans up, and nothing about speed.
func TestEveryCaseReportsAndLeavesNoDatabase(t *testing.T) {
	scratches := func() []string {
		names, err := testdb.Client(t).ListDatabaseNames(t.Context(), bson.M{"name": bson.Regex{Pattern: "^spindle_bench_"}})
		require.NoError(t, err)
		return names
	}
	before := scratches()
	report, err := Run(t.Context(), Config{
		URI: testdb.URI(t), Signals: MinSignals, Cases: Cases(), Worker: []string{os.Args[0], workerArg}, Progress: io.Discard,
	})
	require.NoError(t, err)
	assert.Subset(t, before, scratches())

	var table strings.Builder
	require.NoError(t, report.WriteTable(&table))
	for _, name := range []string{
		"naive loop", "batched floor", "claim batch 1", "8 processes", "a target each", "worker memory",
		"insertMany", "handler start", "one fingerprint", "all different", "Heartbeat", "Idle worker",
		"10 in a row", "fails for good", "fails once", "snoozes once", "Reclaim", "Cancel in bulk", "Retry in bulk",
		"an output each", "Await, p50", "Await, p99", "Idle waiters, 1000",
		"behind 1000 waiters", "beside 40 idle polls", "Idle worker, 500 queues", "Payloads of 1 MB",
	} {
		assert.Contains(t, table.String(), name)
	}
	for _, figure := range report.Figures {
		if figure.Aspect != "write conflicts" && figure.Aspect != "spins cancelled" && !strings.HasPrefix(figure.Case, "Idle waiters") { // which may be 0
			assert.Positive(t, figure.Value, "%s %s", figure.Case, figure.Aspect)
		}
	}
	_, err = json.Marshal(report)
	assert.NoError(t, err)
}

func TestASecondSpinFailsTheRun(t *testing.T) {
	f := &fleet{want: 2, spinsEach: 1, spun: map[string]int{}, done: make(chan struct{}, 1)}
	for _, id := range []string{"a", "b", "a"} {
		f.record(id)
	}
	_, err := f.stop()
	assert.ErrorContains(t, err, "spun already")
}

func TestATargetCanBeMissed(t *testing.T) {
	assert.Equal(t, "at least 15: met", atLeast(15).judge(15).String())
	assert.Equal(t, "at least 15: MISSED", atLeast(15).judge(14.9).String())
	assert.Equal(t, "at most 2: MISSED", atMost(2).judge(2.1).String())
}
