package console_test

import (
	"fmt"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/gateway"
	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/testdb"
	"github.com/signal-spindle/spindle/store"
)

func (r *rig) schedule(s store.Schedule) store.ScheduleStatus {
	r.t.Helper()
	status, err := r.store.SetSchedule(r.t.Context(), s)
	require.NoError(r.t, err)
	return status
}

// editSchedules sets fields of every stored schedule.
func (r *rig) editSchedules(fields bson.M) {
	r.t.Helper()
	_, err := testdb.Client(r.t).Database(r.database).Collection(schema.Schedules).UpdateMany(r.t.Context(), bson.M{}, bson.M{"$set": fields})
	require.NoError(r.t, err)
}

func TestSchedulesShowTheirNextAndLastRuns(t *testing.T) {
	t.Parallel()
	r := start(t, gateway.Config{})
	yearly := r.schedule(store.Schedule{Name: "yearly", Cron: "30 2 1 7 *", Zone: "Europe/Paris", Request: store.Request{Queue: "reports"}})
	r.schedule(store.Schedule{Name: "often", Every: time.Second})
	var often store.ScheduleStatus
	require.Eventually(t, func() bool {
		_, _ = r.store.FireSchedules(t.Context())
		often, _ = r.store.GetSchedule(t.Context(), "often")
		return often.Fired > 0
	}, patience, glance)

	list := r.get("/schedules").says(200, "2 schedules", "often every 1s default", "30 2 1 7 *", "Europe/Paris", "reports", "never")
	require.Equal(t, yearly.NextAt.UTC().Format(time.RFC3339), list.find(`(?s)id="schedule-yearly".*?"Next run"><time datetime="(.*?)"`))
	last := list.find(`(?s)id="schedule-often".*?"Last run"><a href="(.*?)"`)
	require.Equal(t, "/signals/"+often.LastSignal, last)
	r.get(last).says(200, "Schedule often", "Tick "+often.LastAt.UTC().Format(time.RFC3339))
	require.Contains(t, r.get(list.find(`href="(/signals\?schedule=often)"`)).says(200).body, often.LastSignal)

	lastRun := `(?s)id="schedule-often".*?"Last run">.*?class="state \w+">(.*?)<`
	require.Equal(t, "Pending", list.find(lastRun))
	r.failNext("w", "boom")
	require.Equal(t, "Failed", r.get("/schedules").find(lastRun))
}

func TestAScheduleThatIsNotFiredIsMarkedLate(t *testing.T) {
	t.Parallel()
	r := start(t, gateway.Config{})
	r.schedule(store.Schedule{Name: "stuck", Every: time.Hour})
	r.editSchedules(bson.M{"state.nextAt": time.Now().Add(-time.Hour)})
	r.schedule(store.Schedule{Name: "timely", Every: time.Hour})
	r.get("/schedules").says(200, "stuck late every 1h", "timely every 1h")
}

func TestAScheduleIsPausedResumedAndRun(t *testing.T) {
	t.Parallel()
	r := start(t, gateway.Config{})
	r.schedule(store.Schedule{Name: "yearly", Cron: "0 0 1 7 *", Request: store.Request{Kind: "report"}})
	press := func(label string) page {
		return r.post(r.get("/schedules").button(label), "", "Referer", r.url+"/schedules")
	}
	paused := func() bool {
		status, err := r.store.GetSchedule(t.Context(), "yearly")
		require.NoError(t, err)
		return status.Paused
	}

	require.Equal(t, "/schedules", press("Pause").says(303).header.Get("Location"))
	require.True(t, paused())
	r.get("/schedules").says(200, `Schedule "yearly" was paused`, "yearly paused")
	press("Resume").says(303, "was resumed")
	require.False(t, paused())

	id := press("Run now").says(303).find(`made signal (\w+)`)
	signal, err := r.store.Get(t.Context(), id)
	require.NoError(t, err)
	require.Equal(t, []string{"yearly", "report"}, []string{signal.Schedule, signal.Kind})

	for _, action := range []string{"pause", "resume", "run"} {
		r.post("/schedules/"+action+"?name=gone", "").says(404, "No such schedule")
		r.post("/schedules/"+action+"?title=yearly", "").says(400, "not a known parameter")
	}
}

func TestADamagedScheduleSaysSoBesideTheOthers(t *testing.T) {
	t.Parallel()
	r := start(t, gateway.Config{})
	r.schedule(store.Schedule{Name: "broken", Every: time.Hour})
	r.editSchedules(bson.M{"spec": markup})
	r.schedule(store.Schedule{Name: "sound", Every: time.Hour})
	r.get("/schedules").says(200, "broken cannot fire", "is damaged", "sound every 1h")
	r.post("/schedules/run?name=broken", "").says(400, "is damaged")
}

func TestSchedulesArePagedAndFiltered(t *testing.T) {
	t.Parallel()
	r := start(t, gateway.Config{})
	for i := range 52 {
		r.schedule(store.Schedule{Name: fmt.Sprintf("tenant-%02d", i), Every: time.Hour})
	}
	row := regexp.MustCompile(`<tr id="schedule-`)
	first := r.get("/schedules").says(200, "52 schedules", "tenant-00", "tenant-49")
	require.Len(t, row.FindAllString(first.body, -1), 50)
	next := r.get(first.find(`rel="next" href="(.*?)"`)).says(200, "tenant-50", "tenant-51", "First")
	require.Len(t, row.FindAllString(next.body, -1), 2)
	require.Len(t, row.FindAllString(r.get("/schedules?name=t-3").says(200, "10 schedules").body, -1), 10)
	r.get("/schedules?name=nobody").says(200, "No schedule has that in its name")
}
