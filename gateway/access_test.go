package gateway

import (
	"bytes"
	"context"
	"encoding/base64"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/internal/testdb"
	"github.com/signal-spindle/spindle/internal/testdb/proxy"
	"github.com/signal-spindle/spindle/internal/tokens"
	"github.com/signal-spindle/spindle/store"
)

// startWithTokens starts a gateway with an empty tokens file, and a rig that has the token with every role.
func startWithTokens(t *testing.T, cfg Config) *rig { return startWithTokensOn(t, store.Config{}, cfg) }

func startWithTokensOn(t *testing.T, storeCfg store.Config, cfg Config) *rig {
	cfg.Token, cfg.TokensFile = "shared-secret", filepath.Join(t.TempDir(), "tokens")
	require.NoError(t, os.WriteFile(cfg.TokensFile, nil, 0o600))
	r := startOn(t, storeCfg, cfg)
	r.secret = cfg.Token
	return r
}

// holding adds a token, and returns a rig that sends it.
func (r *rig) holding(name string, queues store.Scope, roles ...tokens.Role) *rig {
	secret, err := tokens.Add(r.cfg.TokensFile, tokens.Token{Name: name, Roles: roles, Queues: queues})
	require.NoError(r.t, err)
	holder := *r
	holder.secret = secret
	return &holder
}

func (r *rig) editTokens(was, becomes string) {
	text, err := os.ReadFile(r.cfg.TokensFile)
	require.NoError(r.t, err)
	require.NoError(r.t, os.WriteFile(r.cfg.TokensFile, bytes.Replace(text, []byte(was), []byte(becomes), 1), 0o600))
}

func basic(user, password string) string {
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(user+":"+password))
}

// A logBook is a log that a test may read while it is written.
type logBook struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *logBook) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

func (l *logBook) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// rolesOf says who may use each route, apart from what the routes declare.
var rolesOf = map[string][]string{
	"submit":       {"POST /signals", "POST /signals/prometheus", "POST /signals/kubernetes-event", "POST /signals/cloudevent"},
	"read operate": {"GET /signals", "GET /signals/{id}", "GET /stats", "GET /audit", "GET /queues/{queue}/limits", "GET /schedules", "GET /schedules/{name}"},
	"work": {
		"POST /claims", "POST /signals/{id}/ack", "POST /signals/{id}/heartbeat", "POST /signals/{id}/checkpoint", "POST /signals/{id}/complete",
		"POST /signals/{id}/fail", "POST /signals/{id}/release", "POST /signals/{id}/snooze", "POST /signals/{id}/throttle",
	},
	"read work operate": {"GET /signals/{id}/inputs"},
	"operate": {
		"POST /signals/{id}/retry", "POST /signals/{id}/cancel", "POST /signals/{id}/approve", "POST /signals/{id}/mark-done",
		"POST /signals/{id}/reclaim", "POST /signals/{id}/run-now", "DELETE /signals/{id}",
		"POST /queues/{queue}/pause", "POST /queues/{queue}/resume", "PUT /queues/{queue}/limits", "PUT /schedules/{name}", "DELETE /schedules/{name}",
		"POST /schedules/{name}/pause", "POST /schedules/{name}/resume", "POST /schedules/{name}/run",
	},
}

func TestEveryRouteAdmitsExactlyItsRoles(t *testing.T) {
	t.Parallel()
	r := startWithTokens(t, Config{Registerer: prometheus.NewRegistry()})
	const all = "read submit work operate"
	admitted := map[string]string{"GET /metrics": "read operate", "GET /api/v1/openapi.json": all, "GET /api/v2": all, "POST /nothing": all, "GET /healthz": all}
	for roles, patterns := range rolesOf {
		for _, pattern := range patterns {
			admitted[strings.Replace(pattern, " ", " "+apiRoot, 1)] = roles
		}
	}
	for _, rt := range r.routes() {
		assert.NotEmpty(t, rt.needs.roles, "%s declares no role", rt.pattern())
		assert.Contains(t, admitted, rt.pattern(), "say in rolesOf who may use it")
	}
	for _, role := range tokens.Roles() {
		holder := r.holding(string(role), nil, role)
		for pattern, roles := range admitted {
			method, path, _ := strings.Cut(wildcard.ReplaceAllString(pattern, "x"), " ")
			got := holder.do(method, path, strings.NewReader(`{}`))
			if slices.Contains(strings.Fields(roles), string(role)) {
				assert.NotContains(t, []int{401, 403}, got.status, "%s for %s", pattern, role)
			} else if assert.Equal(t, 403, got.status, "%s for %s", pattern, role) {
				assert.Contains(t, got.refused(403, codeForbidden).Detail, strings.Fields(roles)[0])
			}
		}
	}
	require.Equal(t, "Needs the role operate.", r.document.Paths[apiRoot+"/signals/{id}"].Delete.Description)
}

func TestARouteThatDeclaresNoRoleAdmitsNobody(t *testing.T) {
	t.Parallel()
	_, err := start(t, Config{}).authorize(&http.Request{}, access{})
	require.Equal(t, codeForbidden, problemOf(err).Code)
}

func TestAnAlertmanagersTokenOnlySubmits(t *testing.T) {
	t.Parallel()
	var log logBook
	r := startWithTokens(t, Config{Logger: zerolog.New(&log), Registerer: prometheus.NewRegistry()})
	sender, reader := r.holding("alertmanager", store.Scope{"fix"}, tokens.Submit), r.holding("grafana", nil, tokens.Read)
	const route = "/signals/prometheus?onResolved=cancel&queue="
	firing := fixture(t, "alertmanager-two-firing")

	reader.post(route+"fix", firing).refused(403, codeForbidden)
	sender.post(route+"other", firing).refused(403, codeForbidden)
	sender.post(route+"fix", firing, "Authorization", basic(sender.secret, "not-"+sender.secret)).refused(401, codeUnauthorized)
	require.Empty(t, r.find(""))
	require.Eventually(t, func() bool {
		return testutil.ToFloat64(r.metrics.adapterLosses.WithLabelValues(alertAdapter, string(lossUnauthorized))) == 3
	}, patience, glance)

	as[results](sender.post(route+"fix", firing, "Authorization", basic("anyone", sender.secret)), 200)
	require.Equal(t, []status{cancelled, cancelled}, fates(as[results](sender.post(route+"fix", strings.ReplaceAll(firing, "firing", "resolved")), 200).Results))

	require.Contains(t, log.String(), "grafana")
	for _, secret := range []string{r.secret, sender.secret, reader.secret} {
		require.NotContains(t, log.String(), secret)
	}
}

func TestAnotherSiteCannotUseAPasswordThatABrowserRemembers(t *testing.T) {
	t.Parallel()
	r := startWithTokens(t, Config{PublicURL: "https://Ops.example:443/spindle/"})
	password := basic("", r.secret)
	r.post("/signals", `{}`, "Authorization", password, "Sec-Fetch-Site", "cross-site").refused(403, codeCrossOrigin)
	r.post("/signals", `{}`, "Authorization", password, "Origin", "https://other.example").refused(403, codeCrossOrigin)
	as[result](r.post("/signals", `{}`, "Authorization", password, "Origin", "https://ops.example"), 201)
	as[result](r.post("/signals", `{}`, "Origin", "https://other.example"), 201)
}

func TestAnEmptyTokensFileAdmitsNobody(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "tokens")
	require.NoError(t, os.WriteFile(path, []byte("# none yet\n"), 0o600))
	r := start(t, Config{TokensFile: path, Listen: ":9470"})
	r.get("/stats").refused(401, codeUnauthorized)
	require.NoError(t, os.Remove(path))
	r.get("/stats").refused(401, codeUnauthorized)
	as[store.Stats](r.holding("first", nil, tokens.Read).get("/stats"), 200)
}

func TestABadTokensFileIsRefusedAtTheStart(t *testing.T) {
	path := filepath.Join(t.TempDir(), "tokens")
	require.NoError(t, os.WriteFile(path, []byte("\nada read * hunter2\n"), 0o600))
	for file, says := range map[string]string{path: "line 2", "hunter2": "no such file", filepath.Dir(path): "is a directory"} {
		var refused *store.InvalidError
		require.ErrorAs(t, Config{TokensFile: file}.Validate(), &refused)
		require.Equal(t, "TokensFile", refused.Field)
		require.Contains(t, refused.Reason, says)
		require.NotContains(t, refused.Reason, "hunter2")
	}
}

func TestALongPollGetsNothingThatItsTokenHasLost(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		was, becomes string
		poll, wait   code
	}{
		"removed":     {"ada", "#", codeUnauthorized, codeUnauthorized},
		"other roles": {"read,work", "submit", codeForbidden, codeForbidden},
		"other queue": {"*", "other", codeForbidden, codeNotFound},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := startWithTokens(t, Config{})
			ada, awaited := r.holding("ada", nil, tokens.Read, tokens.Work), r.add(`{"delay":"1h"}`)
			polled := make(chan response, 1)
			go func() { polled <- ada.post("/claims", `{"worker":"w","wait":"10m"}`) }()
			r.awaitPoll()
			waited := ada.waitFor(awaited, 1)

			r.editTokens(c.was, c.becomes)
			id := r.add(`{}`)
			as[store.Signal](r.post("/signals/"+awaited+"/cancel", ""), 200)

			(<-polled).refused(statusOf[c.poll], c.poll)
			(<-waited).refused(statusOf[c.wait], c.wait)
			require.Equal(t, store.Pending, r.signal(id).Phase)
		})
	}
}

func TestAClaimInFlightIsGivenBackIfItsTokenGoes(t *testing.T) {
	t.Parallel()
	link := testdb.Proxy(t)
	r := startWithTokensOn(t, store.Config{URI: link.URI()}, Config{})
	ada, id := r.holding("ada", nil, tokens.Work), r.add(`{"atMostOnce":true}`)
	link.Set(proxy.Trap{Request: proxy.Command("findAndModify"), Spring: func([]byte) bool {
		return assert.NoError(t, os.Truncate(r.cfg.TokensFile, 0))
	}})

	ada.post("/claims", `{"worker":"w"}`).refused(http.StatusUnauthorized, codeUnauthorized)
	signal := r.signal(id)
	require.Len(t, signal.History, 1)
	require.Equal(t, store.OutcomeReleased, signal.History[0].Outcome)
	require.Equal(t, id, r.take("").Signal.ID)
}

func TestLongInputsBreakOffWhenTheirTokenChanges(t *testing.T) {
	t.Parallel()
	const page = 32
	for name, c := range map[string]struct {
		was, becomes string
		inputs       int
	}{
		"removed":                      {"ada", "#", page + 2},
		"other queue":                  {"*", "join", page + 2},
		"removed before the last part": {"ada", "#", page + 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			link := testdb.Proxy(t)
			r := startWithTokensOn(t, store.Config{URI: link.URI()}, Config{})
			ada, join := r.holding("ada", nil, tokens.Read), r.joinOfLargeOutputs(c.inputs)
			held, release := context.WithCancel(t.Context())
			defer release()
			link.Set(proxy.Trap{
				Request: func(command []byte) bool { return bytes.Contains(command, []byte("outputDropped")) },
				Reply:   func(reply []byte) bool { return len(reply) > 250_000 && len(reply) < 750_000 }, // the second page
				Spring: func([]byte) bool {
					<-held.Done()
					return true
				},
			})
			req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, r.url+apiRoot+"/signals/"+join+"/inputs", nil)
			require.NoError(t, err)
			req.SetBasicAuth("", ada.secret)
			answer, err := r.client.Do(req)
			require.NoError(t, err)
			defer answer.Body.Close()
			require.Equal(t, http.StatusOK, answer.StatusCode)

			r.editTokens(c.was, c.becomes)
			release()
			got, err := io.Copy(io.Discard, answer.Body)
			require.ErrorIs(t, err, io.ErrUnexpectedEOF)
			require.Less(t, got, int64(page*250_000+125_000), "it was sent some of the second page")
		})
	}
}

func TestEachChangeIsAuditedUnderItsTokensName(t *testing.T) {
	t.Parallel()
	r := startWithTokens(t, Config{})
	ada, id := r.holding("ada", nil, tokens.Operate), r.add(`{"delay":"1h"}`)
	const why = `{"reason":"été <1>"}`
	for _, got := range []response{
		ada.post("/signals/"+id+"/run-now", why), ada.post("/signals/"+id+"/cancel", why), ada.delete("/signals/"+id, why),
		ada.post("/queues/q/pause", why), ada.post("/queues/q/resume", why),
		ada.put("/queues/q/limits", `{"reason":"été <1>", "concurrency":2}`),
		ada.put("/schedules/s", `{"every":"1h", "Reason":"été <1>", "request":{"payload":{"reason":"<b>"}}}`),
		ada.post("/schedules/s/pause", why), ada.post("/schedules/s/resume", why), ada.post("/schedules/s/run", why), ada.delete("/schedules/s", why),
	} {
		require.Less(t, got.status, 300, got.body)
	}
	require.Equal(t, `{"reason":"<b>"}`, string(r.find("")[0].Payload))
	as[queueState](r.post("/queues/q/pause", "whatever was ignored before"), 200)

	first := as[store.AuditPage](r.get("/audit?actor=ada&limit=6"), 200)
	entries := slices.Concat(first.Entries, as[store.AuditPage](r.get("/audit?actor=ada&after="+first.Next), 200).Entries)
	require.ElementsMatch(t, []store.Action{
		"run-now", "cancel", "delete", "pause", "resume", "set-limits", "set-schedule", "pause-schedule", "resume-schedule", "run-schedule", "remove-schedule",
	}, seq.Map(entries, func(e store.AuditEntry) store.Action { return e.Action }))
	for _, entry := range entries {
		require.Equal(t, "été <1>", entry.Reason, entry.Action)
	}
	require.Len(t, as[store.AuditPage](r.get("/audit?signal="+strings.ToLower(id)), 200).Entries, 3)
	require.Len(t, as[store.AuditPage](r.get("/audit?actor=token"), 200).Entries, 1)
	require.JSONEq(t, `{"entries":[],"next":""}`, r.get("/audit?actor=nobody").body)

	require.Equal(t, "action", r.get("/audit?action=explode").refused(400, codeInvalid).Field)
	for _, body := range []string{`{"reason":7}`, `{"reason":"a","reason":"b"}`, `{"reason":"` + strings.Repeat("x", 513) + `"}`} {
		require.Equal(t, "reason", r.put("/queues/q/limits", body).refused(400, codeInvalid).Field, body)
	}
}
