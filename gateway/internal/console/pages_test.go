package console_test

import (
	"encoding/json"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/gateway"
	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/testdb"
	"github.com/signal-spindle/spindle/store"
)

func TestEmptyPagesSayWhatToDo(t *testing.T) {
	t.Parallel()
	r := start(t, gateway.Config{})
	r.get("/").says(200, "No distributor is sweeping", "None has ever swept", "spindle send", "alert above 5%")
	r.get("/workers").says(200, "spindle worker")
	r.get("/signals").says(200, "No signals yet")
	r.get("/signals?queue=q").says(200, "No signal matches")
	r.get("/review").says(200, "Nothing awaits a decision", "Nothing is blocked")
	r.get("/approvals").says(200, "Nothing awaits approval")
	r.get("/schedules").says(200, "No schedules yet")
	r.get("/limits").says(200, "No queue has limits")
	r.get("/signals/x").says(404, "No such signal")
	r.get("/nothing", "Accept", "text/html").says(404, "No such page")
	require.Equal(t, "application/problem+json", r.get("/api/nothing", "Accept", "text/html").says(404).header.Get("Content-Type"))
}

func TestTheOverviewExplainsAnAlertAndMendsIt(t *testing.T) {
	t.Parallel()
	r := start(t, gateway.Config{})
	spent := r.lost("doomed", store.Request{Fingerprint: "disk-full", MaxAttempts: 1})
	once := r.lost("doomed", store.Request{Fingerprint: "charge-card", AtMostOnce: true})
	other := r.failed(store.Request{})
	requeued := r.lost("unlucky", store.Request{Fingerprint: "restart"})
	r.awaitRate(store.Rate{Ended: 4, Reclaimed: 3})

	overview := r.get("/").says(200, "The reclaim rate is above 5%", "default is at 75%", "doomed lost 2", "unlucky lost 1",
		"disk-full doomed no heartbeat for", "restart unlucky no heartbeat for", "Retry 2 stranded signals", "3 reclaimed")
	require.NotContains(t, overview.text(), "No distributor")
	r.get("/workers").says(200, "doomed Silent")
	r.get("/review").says(200, "charge-card at most once In review")
	r.get("/signals/"+once).says(200, "awaits your decision", "Attempt 1 reclaimed", "doomed · fence 1", "no heartbeat for")
	require.NotContains(t, r.get(overview.find(`href="(.*?)">lost 2`)).says(200, "disk-full", "charge-card").text(), "restart")

	mend := url.Values{}
	for _, field := range regexp.MustCompile(`name="(.*?)" value="(.*?)"`).FindAllStringSubmatch(overview.find(`(?s)id="mend"(.*?)</form>`), -1) {
		mend.Add(field[1], field[2])
	}
	r.post("/retry", "phase=Timeout&stranded=2999-01-01T00:00:00Z").says(200, "Nothing to change")
	r.confirm(r.post("/retry", mend.Encode()).says(200, "Retry 2 signals?", "1 at-most-once signal"), true).says(303)
	require.Equal(t, []store.Phase{store.Pending, store.Pending, store.Failed, store.Pending}, r.phases(spent, once, other, requeued))
	r.get("/").says(200, "Retry: 2 signals changed, 0 skipped", "No signal is stranded", "Pending 3")
}

func TestARateAtTheThresholdIsNoAlert(t *testing.T) {
	t.Parallel()
	r := start(t, gateway.Config{ReclaimAlert: 0.5})
	r.failed(store.Request{})
	r.lost("doomed", store.Request{})
	r.awaitRate(store.Rate{Ended: 2, Reclaimed: 1})
	r.get("/").says(200, "No queue is above 50%", "alert above 50%")

	r = startOn(t, store.Config{Database: r.database}, gateway.Config{ReclaimAlert: 0.49})
	r.get("/").says(200, "The reclaim rate is above 49%")

	r.sweep(store.Standards{ReclaimAlert: 0.6, SweepWithin: store.Duration(time.Millisecond)})
	require.Eventually(t, func() bool { return strings.Contains(r.get("/").text(), "The last sweep was") }, patience, glance)
	r.get("/").says(200, "No queue is above 60%") // the distributor's settings go before the gateway's
}

func TestFiltersAndPaging(t *testing.T) {
	t.Parallel()
	r := start(t, gateway.Config{})
	failed := r.failed(store.Request{Fingerprint: "f&1", Target: "db/1"})
	_, err := r.store.SubmitBatch(t.Context(), slices.Repeat([]store.Request{{Queue: "many"}}, 60))
	require.NoError(t, err)
	rows := func(p page) int { return strings.Count(p.says(200).body, `<tr id="signal-`) }

	for _, query := range []string{"queue=default&worker=", "phase=failed,timeout", "phase=Failed&phase=Blocked", "worker=steady",
		"fingerprint=f%261", "target=db/1", "error=BOOM", "id=+" + failed, "since=1h&queue=default"} {
		found := r.get("/signals?" + query)
		require.Equal(t, 1, rows(found), query)
		require.Contains(t, found.body, failed)
	}
	for _, query := range []string{"reclaimed=true", "review=true", "error=.*", "since=2999-01-01T00:00:00Z"} {
		require.Zero(t, rows(r.get("/signals?"+query)), query)
	}
	newest := r.get("/signals?queue=many")
	oldest := r.get(newest.find(`rel="next" href="(.*?)"`))
	require.Equal(t, []int{50, 10}, []int{rows(newest), rows(oldest)})
	require.NotContains(t, oldest.text(), "Older")

	for query, cause := range map[string]string{
		"qeue=a": `did you mean "queue"`, "queue=a+b": "Queue", "phase=Done": "Done", "since=soon": "Since must be",
		"review=maybe": "Review must be", "after=x": "After must be", "worker=a&worker=b": "given twice", "queue=%zz": "malformed",
	} {
		r.get("/signals?"+query).says(400, cause)
	}
	require.Contains(t, r.get("/signals?since=soon&worker=kept").body, `value="kept"`)
	r.get("/?range=1y").says(400, "Range must be")
	for _, span := range []string{"5m", "15m", "1h", "2h"} {
		r.get("/?queue=many&range=" + span).says(200)
	}
}

func TestStoredTextStaysText(t *testing.T) {
	t.Parallel()
	r := start(t, gateway.Config{})
	payload := `{"html":"<img id=injected>","big":12345678901234567890,"a":[1.10,1e400,{}],"rtl":"` + "\u202e" + `"}`
	id := r.submit(store.Request{Fingerprint: markup, Target: markup, Payload: json.RawMessage(payload)})
	r.failNext(markup, markup+"\x1b[31m")

	for _, path := range []string{"/signals", "/signals/" + id, "/signals?worker=" + url.QueryEscape(markup)} {
		p := r.get(path).says(200, markup, `\x1b[31m`)
		require.NotContains(t, p.body, "<img id")
		require.Contains(t, p.header.Get("Content-Security-Policy"), "default-src 'none'")
		require.NotContains(t, p.header.Get("Content-Security-Policy"), "unsafe")
	}
	require.Equal(t, `{
  "html": "<img id=injected>",
  "big": 12345678901234567890,
  "a": [
    1.10,
    1e400,
    {}
  ],
  "rtl": "\u202e"
}`, r.get("/signals/"+id).find(`(?s)<pre tabindex="0">(.*?)</pre>`))
	raw := r.get("/signals/" + id + "/payload")
	require.Equal(t, payload, raw.body)
	require.Equal(t, "text/plain; charset=utf-8", raw.header.Get("Content-Type"))
	require.Equal(t, "nosniff", raw.header.Get("X-Content-Type-Options"))
}

func TestALargePayloadIsCut(t *testing.T) {
	t.Parallel()
	r := start(t, gateway.Config{})
	deep := strings.Repeat("[", 99) + strings.Repeat("1,", 400_000) + "1" + strings.Repeat("]", 99)
	for _, payload := range []string{deep, `"` + strings.Repeat("é", 400_000) + `"`} {
		p := r.get("/signals/"+r.submit(store.Request{Payload: json.RawMessage(payload)})).says(200, "Only the start is shown")
		require.Less(t, len(p.body), 80<<10)
	}
}

func TestADamagedSignalIsShownAndCanBeCancelled(t *testing.T) {
	t.Parallel()
	r := start(t, gateway.Config{})
	id := r.submit(store.Request{})
	_, err := testdb.Client(t).Database(r.database).Collection(schema.Signals).UpdateByID(t.Context(), id,
		bson.M{"$set": bson.M{"maxAttempts": "many", "createdAt": true, "phase": store.Failed, "requiresManualReview": true}})
	require.NoError(t, err)
	r.get("/signals/"+id).says(200, "This signal is damaged", "cannot be decoded")
	r.get("/review").says(200, "damaged", "cannot be decoded")
	r.post("/retry?id="+id, "").says(303, "1 skipped: its stored document is damaged")
	r.post("/cancel?id="+id, "").says(303, "1 signal changed")
}

func TestAnOutageGivesAPageAndThenPasses(t *testing.T) {
	t.Parallel()
	direct, link := start(t, gateway.Config{}), testdb.Proxy(t)
	id := direct.submit(store.Request{})
	r := startOn(t, store.Config{URI: link.URI(), Database: direct.database, OpTimeout: time.Second}, gateway.Config{})

	link.Cut()
	for _, path := range []string{"/", "/signals"} {
		require.NotContains(t, r.get(path).says(503, "The database is not answering").body, link.Addr())
	}
	r.post("/cancel?id="+id, "").says(503, "cut short", "0 signals changed")
	link.Restore()
	require.Eventually(t, func() bool { return r.get("/").status == 200 }, patience, glance)
}
