package gateway

import (
	"bytes"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"

	"github.com/signal-spindle/spindle/store"
)

func webhook(status, startsAt string) string {
	return fmt.Sprintf(`{"alerts":[{"status":%q,"labels":{"alertname":"DiskFull"},"startsAt":%q}]}`, status, startsAt)
}

const earlier, later = "2030-01-01T07:00:00Z", "2030-01-01T07:09:00Z"

func (r *rig) hook(query, status, startsAt string) result {
	r.t.Helper()
	return as[results](r.post("/signals/prometheus?"+query, webhook(status, startsAt)), 200).Results[0]
}

func TestAtMostOnceMeansOncePerIncidentIfTheAlertHasATime(t *testing.T) {
	t.Parallel()
	r := start(t, Config{})
	for i, tc := range []struct {
		query, startsAt string
		once            bool
	}{
		{"atMostOnce", earlier, true}, {"oncePerIncident", earlier, true}, {"", earlier, false},
		{"atMostOnce&oncePerIncident=false", earlier, false}, {"atMostOnce", "", false}, {"atMostOnce", "0001-01-01T00:00:00Z", false},
	} {
		assert.Equal(t, tc.once, r.signal(r.hook(fmt.Sprint(tc.query, "&queue=", i), "firing", tc.startsAt).ID).OncePerIncident, "%+v", tc)
	}
	assert.Contains(t, r.hook("oncePerIncident", "firing", "").Error, "needs occurredAt")

	signal := r.signal(r.hook("delay=1h&startWithin=10m", "firing", earlier).ID)
	assert.Equal(t, signal.CreatedAt.Add(70*time.Minute), signal.StartBy)
	assert.Equal(t, "onResolved", r.post("/signals/prometheus?onResolved=stop", webhook("firing", earlier)).refused(400, codeInvalid).Field)
}

func TestAResolvedAlertCancelsWhatHasNotBegun(t *testing.T) {
	t.Parallel()
	r := start(t, Config{})
	const safe = "atMostOnce&onResolved=cancel"
	first := r.hook(safe, "firing", earlier).ID
	assert.Equal(t, ignored, r.hook("atMostOnce", "resolved", earlier).Status)
	g := r.take("default")
	as[store.Signal](r.under(g, "ack"), 200)

	second := r.hook(safe, "firing", later)
	assert.Equal(t, created, second.Status)
	assert.Equal(t, ignored, r.hook(safe, "resolved", earlier).Status)
	assert.Equal(t, result{Status: cancelled, ID: second.ID}, r.hook(safe, "resolved", later))
	assert.Equal(t, ignored, r.hook(safe, "resolved", later).Status)
	as[ending](r.under(g, "complete"), 200)

	assert.Equal(t, duplicate, r.hook(safe, "firing", later).Status)
	assert.Equal(t, []string{second.ID}, ids(r.find("phase=Cancelled")))
	assert.Equal(t, []string{first}, ids(r.find("phase=Completed")))
}

func TestAnEventHasItsOwnTimeAndCluster(t *testing.T) {
	t.Parallel()
	r := start(t, Config{})
	send := func(fields string) response {
		return r.post("/signals/kubernetes-event", `{"reason":"BackOff","involvedObject":{"kind":"Pod","namespace":"n","name":"p"},`+fields+`}`)
	}
	as[result](send(`"firstTimestamp":"`+earlier+`"`), 201)
	g := r.take("default")
	as[store.Signal](r.under(g, "ack"), 200)
	as[ending](r.under(g, "complete"), 200)
	as[result](send(`"firstTimestamp":"`+earlier+`","lastTimestamp":"`+later+`"`), 202)
	as[result](send(`"firstTimestamp":7,"eventTime":"soon","clusterName":{},"metadata":[]`), 202)
	assert.Equal(t, "n/Pod/p/BackOff", r.signal(as[result](send(`"firstTimestamp":"`+later+`"`), 201).ID).Fingerprint)

	for fields, fingerprint := range map[string]string{
		`"clusterName":"a","firstTimestamp":null,"eventTime":"` + later + `"`:          "a/n/Pod/p/BackOff",
		`"clusterName":"b","deprecatedFirstTimestamp":"` + later + `"`:                 "b/n/Pod/p/BackOff",
		`"metadata":{"clusterName":"c","creationTimestamp":"` + later + `"}`:           "c/n/Pod/p/BackOff",
		`"clusterName":"` + strings.Repeat("d", 600) + `","eventTime":"` + later + `"`: "^[0-9a-f]{64}$",
	} {
		signal := r.signal(as[result](send(fields), 201).ID)
		assert.Regexp(t, fingerprint, signal.Fingerprint)
		assert.Equal(t, "n/Pod/p", signal.Target)
		assert.Equal(t, later, signal.Deduplication.LastOccurredAt.UTC().Format(time.RFC3339))
	}
}

func TestWhatAnAdapterLosesIsLoggedAndCounted(t *testing.T) {
	t.Parallel()
	const token = "a-token-for-this-test"
	var log bytes.Buffer
	r := start(t, Config{Token: token, Logger: zerolog.New(zerolog.SyncWriter(&log)), Registerer: prometheus.NewRegistry()})
	signed := []string{"Authorization", "Bearer " + token}
	r.post("/signals/prometheus", webhook("firing", earlier)).refused(401, codeUnauthorized)
	as[results](r.post("/signals/prometheus", `{"truncatedAlerts":250,"alerts":[{}]}`, signed...), 200)
	as[results](r.post("/signals/prometheus", `{"truncatedAlerts":"many","alerts":[]}`, signed...), 200)
	r.post("/signals/prometheus?qeue=a", webhook("firing", earlier), signed...).refused(400, codeInvalid)
	r.post("/signals/kubernetes-event", `{}`, signed...).refused(400, codeInvalid)
	r.post("/signals/kubernetes-events", `{}`, signed...).refused(405, codeMethod)
	r.post("/signals", `7`, signed...).refused(400, codeInvalid)

	for _, sample := range []string{
		`{adapter="prometheus",reason="unauthorized"} 1`, `{adapter="prometheus",reason="truncated"} 250`, `{adapter="prometheus",reason="invalid"} 2`,
		`{adapter="kubernetes-event",reason="invalid"} 2`, `{adapter="kubernetes-event",reason="unavailable"} 0`,
	} {
		assert.Contains(t, r.do(http.MethodGet, "/metrics", nil, signed...).body, "spindle_adapter_losses_total"+sample+"\n")
	}
	r.stop()
	assert.Equal(t, 6, strings.Count(log.String(), `"adapter":`), log.String())
	assert.Contains(t, log.String(), `"alerts":250`)
	assert.Contains(t, log.String(), "qeue")
}
