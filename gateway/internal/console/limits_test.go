package console_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/gateway"
	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/testdb"
	"github.com/signal-spindle/spindle/store"
)

func (r *rig) limit(queue string, limits store.Limits) {
	r.t.Helper()
	require.NoError(r.t, r.store.SetLimits(r.t.Context(), queue, limits))
}

// waitOf returns what a list of signals says of why one waits.
func waitOf(list page, id string) string {
	list.t.Helper()
	return list.find(`<tr id="signal-` + id + `">\s*<td class="lead">.*?(?:<p class="why dim">(.*?)</p>)?</td>`)
}

func TestLimitsShowHowFullTheyAre(t *testing.T) {
	t.Parallel()
	r := start(t, gateway.Config{})
	r.limit("default", store.Limits{Concurrency: 1})
	r.limit("mail", store.Limits{
		Rate: store.Pace{Starts: 10, Per: time.Second}, Burst: 5, GroupConcurrency: 2, GroupRate: store.Pace{Starts: 1, Per: time.Second},
	})
	r.submit(store.Request{})
	r.spin("w", store.Timing{})
	r.submit(store.Request{})
	r.submit(store.Request{Queue: "unlimited"})

	limits := r.get("/limits").says(200, "default held back 1 of 1 – – 1", "mail – 10/s , burst 5 2 at once · 1/s")
	require.NotContains(t, limits.text(), "unlimited")
}

func TestEachSignalSaysWhyItWaits(t *testing.T) {
	t.Parallel()
	r := start(t, gateway.Config{})
	r.limit("default", store.Limits{GroupConcurrency: 1})
	spinning := r.submit(store.Request{Group: "busy", Fingerprint: "sync"})
	r.spin("w", store.Timing{})
	r.submit(store.Request{Fingerprint: "sync", RunAgain: true})
	held, free := r.submit(store.Request{Group: "busy"}), r.submit(store.Request{Group: "idle"})
	delayed := r.submit(store.Request{Group: "busy", Delay: time.Hour})
	elsewhere := r.submit(store.Request{Queue: "other", Group: "busy"})
	unapproved := r.submit(store.Request{NeedsApproval: true})

	list := r.get("/signals").says(200)
	require.Regexp(t, "^Held back: .*group", waitOf(list, held))
	require.Regexp(t, "^Waiting for .*approval", waitOf(list, unapproved))
	require.Regexp(t, "^Not due for another 5.m", waitOf(list, delayed))
	for _, id := range []string{spinning, free, elsewhere} {
		require.Empty(t, waitOf(list, id))
	}
	r.get("/signals/"+held).says(200, waitOf(list, held), "costs it no attempt")
	require.NotContains(t, r.get("/signals/"+free).says(200).text(), "Held back")

	waiting, err := r.store.List(t.Context(), store.Filter{Fingerprint: "sync", Phases: []store.Phase{store.Waiting}}, "", 1)
	require.NoError(t, err)
	require.Len(t, waiting.Signals, 1)
	require.Equal(t, "Waiting for the end of its predecessor, "+spinning, waitOf(list, waiting.Signals[0].ID))
}

func TestAPauseAndABusyTargetAreGivenAsReasons(t *testing.T) {
	t.Parallel()
	r := start(t, gateway.Config{})
	spinning := r.submit(store.Request{Target: "db-1"})
	r.spin("w", store.Timing{})
	behind, free := r.submit(store.Request{Target: "db-1"}), r.submit(store.Request{Target: "db-2"})
	require.Equal(t, "/signals/"+spinning, r.get("/signals/"+behind).says(200, "Its target is busy").find(`id="wait".*href="(.*?)"`))
	require.NotContains(t, r.get("/signals/"+free).says(200).body, `id="wait"`)

	_, err := r.store.Pause(t.Context(), "default")
	require.NoError(t, err)
	require.Equal(t, "Its queue is paused", waitOf(r.get("/signals"), free))
	r.get("/signals/"+free).says(200, "Its queue is paused")
}

func TestASignalInAQueueThatNoRequestCouldNameIsShown(t *testing.T) {
	t.Parallel()
	r := start(t, gateway.Config{})
	id := r.submit(store.Request{Target: "db-1"})
	_, err := testdb.Client(t).Database(r.database).Collection(schema.Signals).UpdateByID(t.Context(), id, bson.M{"$set": bson.M{"queue": "by hand!"}})
	require.NoError(t, err)
	r.get("/signals").says(200, "by hand!")
	r.get("/signals/"+id).says(200, "by hand!")
}

func TestAThrottleIsShown(t *testing.T) {
	t.Parallel()
	r := start(t, gateway.Config{})
	for _, group := range []string{"acme", ""} {
		r.submit(store.Request{Group: group})
		_, err := r.store.Throttle(t.Context(), r.spin("w", store.Timing{}), time.Hour)
		require.NoError(t, err)
	}
	held := r.submit(store.Request{})

	r.get("/limits").says(200, "default held back throttled, ending in 5", "1 group throttled")
	require.Regexp(t, "^Held back: .*throttle", waitOf(r.get("/signals"), held))
}
