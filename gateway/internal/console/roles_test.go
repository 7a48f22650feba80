package console_test

import (
	"encoding/json"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/signal-spindle/spindle/gateway"
	"github.com/signal-spindle/spindle/internal/tokens"
	"github.com/signal-spindle/spindle/store"
)

// A team has the secret of each of its tokens.
type team struct{ reader, operator, mailOperator, sender string }

func startWithTeam(t *testing.T) (*rig, team) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "tokens")
	add := func(name string, role tokens.Role, queues ...string) string {
		secret, err := tokens.Add(path, tokens.Token{Name: name, Roles: []tokens.Role{role}, Queues: queues})
		require.NoError(t, err)
		return secret
	}
	secrets := team{add("rita", tokens.Read), add("otto", tokens.Operate), add("mona", tokens.Operate, "mail"), add("alerts", tokens.Submit)}
	return start(t, gateway.Config{TokensFile: path}), secrets
}

func bearer(secret string) []string { return []string{"Authorization", "Bearer " + secret} }

// furnish gives every page of a queue something to show and to offer, and returns those pages.
func (r *rig) furnish() (pages []string) {
	r.t.Helper()
	doubted, lost := r.inDoubt(store.Request{}, "pay"), r.lost("doomed", store.Request{AtMostOnce: true, Payload: json.RawMessage(`{"card": 4111}`)})
	waiting := r.submit(store.Request{NeedsApproval: true, After: []string{r.submit(store.Request{Delay: time.Hour})}})
	r.submit(store.Request{Queue: "mail"})
	r.schedule(store.Schedule{Name: "nightly", Every: time.Hour})
	r.limit("default", store.Limits{Concurrency: 7})
	r.awaitRate(store.Rate{Ended: 2, Reclaimed: 1})
	return append(pagesOf(lost), "/signals?phase=Timeout", "/signals?text=4111", "/signals/"+doubted, "/signals/"+waiting)
}

func TestAReaderIsOfferedNothingAndMayDoNothing(t *testing.T) {
	t.Parallel()
	r, team := startWithTeam(t)
	offers := regexp.MustCompile(`method="post"|formaction|/confirm/`)
	offered := 0
	for _, path := range r.furnish() {
		require.NotRegexp(t, offers, r.get(path, bearer(team.reader)...).says(200).body, path)
		r.get(path, bearer(team.sender)...).says(403, "needs the read role")
		offered += len(offers.FindAllString(r.get(path, bearer(team.operator)...).says(200).body, -1))
	}
	require.NotZero(t, offered)

	before := len(r.audited())
	for _, path := range append(actionsOn(r.submit(store.Request{})), "/delete?queue=default", "/run-now?queue=default") {
		r.post(path, "", bearer(team.reader)...).says(403, "needs the operate role")
	}
	require.Len(t, r.audited(), before)
	require.Empty(t, r.post("/sign-in", "token="+team.sender).says(401, "needs the read role").header.Get("Set-Cookie"))
}

func TestATokenHeldToAQueueLearnsNothingOfTheOthers(t *testing.T) {
	t.Parallel()
	r, team := startWithTeam(t)
	pages, held := r.furnish(), bearer(team.mailOperator)
	missing := r.get("/signals/01JD3Z8Q4N5X6Y7Z8A9BCDEFGH", held...).says(404, "No such signal")
	for _, path := range append(pages, "/confirm/pause", "/confirm/cancel?phase=Pending,Waiting", "/confirm/retry?review=true") {
		r.get(path, bearer(team.operator)...).says(200) // which fills the caches
		shown := r.get(path, held...)
		if strings.HasPrefix(path, "/signals/") {
			shown.says(missing.status, "No such signal")
			continue
		}
		_, content, _ := strings.Cut(shown.says(200).body, "<main")
		require.NotRegexp(t, `queue=default|>default|doomed|nightly<|card&#34;|Reclaims in|reclaim rate is`, content, path)
	}
	r.get("/", held...).says(200, "mail", "Pending 1", "In review 0", "Throughput 0")
	r.get("/signals", held...).says(200, "1 signal,")

	hidden := r.submit(store.Request{})
	require.Equal(t, "/signals?text="+hidden, r.get("/search?q="+hidden, held...).header.Get("Location"))
	r.post("/cancel?id="+hidden, "", held...).says(303, "1 skipped: no such signal")
	r.post("/pause?queue=default", "", held...).says(403, "held to other queues")
	r.post("/schedules/run?name=nightly", "", held...).says(404, "No such schedule")
	r.post("/pause?queue=mail", "", held...).says(303, "1 queue changed")
	require.Equal(t, "mona", r.audited()[0].Actor)
}

func TestEveryAddressOfEveryPageHasThePrefix(t *testing.T) {
	t.Parallel()
	r := start(t, gateway.Config{Token: token, PublicURL: "https://ops.example/jobs"})
	address := regexp.MustCompile(`(?:href|action|src)="([^#].*?)"`)
	for _, path := range append(r.furnish(), "/confirm/retry?review=true", "/confirm/pause", "/signals/gone") {
		for _, found := range address.FindAllStringSubmatch(r.get("/jobs"+path, bearer(token)...).body, -1) {
			require.Regexp(t, "^/jobs/", found[1], path)
			require.NotContains(t, found[1], "/jobs/jobs", path)
		}
	}
	for back, want := range map[string]string{"/jobs/review": "/jobs/review", "/jobs/../other": "/jobs/", "/jobs/%2e%2e/other": "/jobs/"} {
		done := r.post("/pause?queue=q", "", append(bearer(token), "Origin", "https://ops.example", "Referer", "https://ops.example"+back)...)
		require.Equal(t, want, done.says(303).header.Get("Location"))
	}
	r.post("/sign-in", "", "Origin", "https://other.example").says(403, "SPINDLE_PUBLIC_URL")
}
