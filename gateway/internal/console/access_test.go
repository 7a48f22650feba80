package console_test

import (
	"net/http"
	"net/url"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/signal-spindle/spindle/gateway"
	"github.com/signal-spindle/spindle/store"
)

const token = "open-sesame"

func pagesOf(id string) []string {
	return []string{"/", "/workers", "/signals", "/review", "/approvals", "/schedules", "/limits", "/audit", "/signals/" + id, "/signals/" + id + "/payload"}
}

func actionsOn(id string) []string {
	return []string{
		"/retry?id=" + id, "/cancel?id=" + id, "/approve?id=" + id, "/pause?queue=default", "/resume?queue=default",
		"/schedules/pause?name=nightly", "/schedules/resume?name=nightly", "/schedules/run?name=nightly",
	}
}

func TestATokenIsAskedFor(t *testing.T) {
	t.Parallel()
	r := start(t, gateway.Config{Token: token})
	id := r.submit(store.Request{})
	for _, wrong := range [][]string{
		nil, {"Authorization", "Bearer open"}, {"Authorization", "Basic " + token},
		{"Cookie", "spindle_session=" + token}, {"Cookie", "spindle_session=99999999999."},
	} {
		for _, path := range pagesOf(id) {
			require.Equal(t, path, r.get(path, wrong...).says(401, "Sign in").find(`name="next" value="(.*?)"`))
		}
		for _, path := range append(actionsOn(id), "/sign-out") {
			r.post(path, "", wrong...).says(401)
		}
	}
	require.Equal(t, []store.Phase{store.Pending}, r.phases(id))
	r.get("/nothing", "Accept", "text/html").says(401, "Sign in")
	r.get("/sign-in").says(200, "Sign in")
	r.get("/assets/console.css").says(200)
	for _, path := range pagesOf(id) {
		r.get(path, "Authorization", "bearer "+token, "Host", "spindle.example").says(200)
	}
}

func TestASession(t *testing.T) {
	t.Parallel()
	r := start(t, gateway.Config{Token: token})
	require.Empty(t, r.post("/sign-in", "token=wrong").says(401, "not this gateway's token").header.Get("Set-Cookie"))
	signedIn := r.post("/sign-in", "token="+token+"&next=/review").says(303)
	require.Equal(t, "/review", signedIn.header.Get("Location"))
	cookie, err := http.ParseSetCookie(signedIn.header.Get("Set-Cookie"))
	require.NoError(t, err)
	require.True(t, cookie.HttpOnly)
	require.Equal(t, http.SameSiteStrictMode, cookie.SameSite)
	require.Equal(t, 12*60*60, cookie.MaxAge)
	require.NotContains(t, cookie.Value, token)

	r.get("/").says(200, "Sign out")
	r.get("/api/v1/stats").says(401)
	r.get("/api/v1/stats", "Authorization", "Bearer "+cookie.Value).says(401)
	for other, status := range map[string]int{token: 200, "rotated": 401} {
		replica := startOn(t, store.Config{Database: r.database}, gateway.Config{Token: other})
		replica.get("/", "Cookie", cookie.Name+"="+cookie.Value).says(status)
	}
	r.post("/sign-out", "").says(303)
	r.get("/").says(401)

	overTLS := r.post("/sign-in", "token="+token, "Origin", "https://spindle.example", "Host", "spindle.example").says(303)
	require.Contains(t, overTLS.header.Get("Set-Cookie"), "Secure")
}

func TestNoRedirectLeavesTheSite(t *testing.T) {
	t.Parallel()
	r := start(t, gateway.Config{Token: token})
	for _, target := range []string{"https://other.example", "//other.example", `/\other.example`, "/\t/other.example", `/./\other.example`, "javascript:0", "/..//"} {
		require.Equal(t, "/", r.post("/sign-in", "token="+token+"&next="+url.QueryEscape(target)).says(303).header.Get("Location"), target)
		require.Equal(t, "/", r.post("/pause?queue=q", "back="+url.QueryEscape(target)).says(303).header.Get("Location"), target)
	}
}

func TestActionsComeOnlyByPostFromThisSite(t *testing.T) {
	t.Parallel()
	for _, secret := range []string{"", token} {
		r := start(t, gateway.Config{Token: secret})
		id := r.submit(store.Request{})
		r.post("/sign-in", "token="+secret).says(303)
		for _, path := range append(actionsOn(id), "/sign-in", "/sign-out") {
			for _, from := range [][]string{{"Origin", "https://other.example"}, {"Origin", "null"}, {"Sec-Fetch-Site", "cross-site"}, {"Sec-Fetch-Site", "same-site"}} {
				r.post(path, "token="+secret, from...).says(403)
			}
		}
		for _, path := range actionsOn(id) {
			r.get(path, "Authorization", "Bearer "+secret).says(405)
		}
		require.Equal(t, []store.Phase{store.Pending}, r.phases(id))
		require.NotContains(t, r.get("/").says(200).text(), "paused")
	}
}

func TestWithoutATokenOnlyLoopbackNamesAreServed(t *testing.T) {
	t.Parallel()
	r := start(t, gateway.Config{})
	id := r.submit(store.Request{})
	for _, path := range append(pagesOf(id), "/nothing") {
		r.get(path, "Host", "other.example", "Accept", "text/html").says(403)
	}
	for _, path := range actionsOn(id) {
		r.post(path, "", "Host", "other.example", "Sec-Fetch-Site", "same-origin").says(403)
	}
}
