//go:build system

package console_test

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"testing"

	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/require"

	"github.com/signal-spindle/spindle/gateway"
	"github.com/signal-spindle/spindle/store"
)

func (b browser) cookies() []*network.Cookie {
	b.t.Helper()
	got, err := chromedp.Call(b.ctx, network.GetCookies, network.GetCookiesParams{})
	require.NoError(b.t, err)
	return got.Cookies
}

func TestBrowserSignsOutOfEveryReplicaAndOfNoOtherDeployment(t *testing.T) {
	r := start(t, gateway.Config{Token: token})
	replica, neighbour := startOn(t, store.Config{Database: r.database}, gateway.Config{Token: token}), start(t, gateway.Config{Token: "another"})
	b := r.browse(replica, neighbour)
	atReplica, atNeighbour := browser{replica, b.ctx}, browser{neighbour, b.ctx}

	b.signIn(token)
	copied := b.cookies()[0]
	atNeighbour.signIn("another")
	for _, tab := range []browser{b, atNeighbour, atReplica} {
		tab.open("/limits")
		tab.await(shows("No queue has limits"))
	}

	atReplica.click(button("Sign out"))
	atReplica.await(shows("Sign in to Spindle"))
	b.open("/limits")
	b.await(shows("Sign in to Spindle"))
	r.post("/pause?queue=default", "", "Cookie", copied.Name+"="+copied.Value).says(401)
	atNeighbour.open("/limits")
	atNeighbour.await(shows("No queue has limits"))
}

func TestBrowserShowsAReaderWhatAnOperatorDoes(t *testing.T) {
	r, team := startWithTeam(t)
	id := r.failed(store.Request{Kind: "charge"})
	reader, operator := r.browse(), r.browse()
	reader.signIn(team.reader)
	operator.signIn(team.operator)
	reader.open("/signals/" + id)
	operator.open("/signals/" + id)
	require.True(t, reader.is(element("#who")+`.innerText == "rita read only" && !`+element("main button")))
	require.True(t, operator.is(element("#who")+`.innerText == "otto"`))

	operator.fill("#act [name=reason]", "the bank is back")
	operator.click(button("Retry"))
	operator.await(shows("1 signal changed"))
	reader.refreshUntil(shows("retry, by otto") + "&&" + shows("the bank is back"))
	reader.click(button("Audit trail"))
	reader.await(element("#audit tbody tr") + `?.innerText.includes("otto")`)
	reader.open("/confirm/cancel?id=" + id)
	reader.await(shows("needs the operate role"))
}

func TestBrowserWorksBehindATLSProxyWithAPrefix(t *testing.T) {
	const prefix = "/ops/spindle"
	for name, strip := range map[string]string{"that strips it": prefix, "that passes it on": ""} {
		t.Run(name, func(t *testing.T) {
			front := httptest.NewUnstartedServer(nil)
			public := "https://" + front.Listener.Addr().String() + prefix
			r := start(t, gateway.Config{Token: token, PublicURL: public})
			upstream, err := url.Parse(r.url)
			require.NoError(t, err)
			// This also replaces the Host.
			front.Config.Handler = http.StripPrefix(strip, &httputil.ReverseProxy{Rewrite: func(pr *httputil.ProxyRequest) { pr.SetURL(upstream) }})
			front.StartTLS()
			t.Cleanup(front.Close)
			id := r.failed(store.Request{Kind: "charge"})
			outside := *r
			outside.url = public
			b := outside.browse()

			b.signIn(token)
			cookie := b.cookies()[0]
			require.True(t, cookie.Secure)
			require.Equal(t, prefix, cookie.Path)
			b.fill("#search input", "charge"+kb.Enter)
			b.click(button("Retry all that match"))
			b.click(element("[name=confirmed]"))
			b.await(shows("1 signal changed") + `&& location.href == "` + public + `/signals?text=charge"`)
			b.click(element("#receipt a"))
			b.await(element("#timeline"))
			_, err = r.store.Cancel(t.Context(), id)
			require.NoError(t, err)
			b.refreshUntil(shows("Cancelled"))
			b.click(button("Sign out"))
			b.await(shows("Sign in to Spindle") + `&& location.href == "` + public + `/sign-in"`)
		})
	}
}
