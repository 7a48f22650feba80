package console_test

import (
	"context"
	"html"
	"net/url"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/signal-spindle/spindle/gateway"
	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/testdb"
	"github.com/signal-spindle/spindle/internal/testdb/proxy"
	"github.com/signal-spindle/spindle/store"
)

func TestAnActionGoesRoundALockedSignal(t *testing.T) {
	t.Parallel()
	r := startOn(t, store.Config{OpTimeout: 3 * time.Second}, gateway.Config{})
	free, locked := r.submit(store.Request{}), r.submit(store.Request{})
	session, err := testdb.Client(t).StartSession()
	require.NoError(t, err)
	defer session.EndSession(context.Background())
	require.NoError(t, session.StartTransaction())
	_, err = testdb.Client(t).Database(r.database).Collection(schema.Signals).
		UpdateByID(mongo.NewSessionContext(t.Context(), session), locked, bson.M{"$set": bson.M{"beat": 1}})
	require.NoError(t, err)

	r.post("/cancel?queue=default", "confirmed=yes").says(303, "1 signal changed, 1 skipped", "an open transaction has the signal locked")
	r.post("/api/v1/signals/"+locked+"/cancel", "").says(503, "locked, and nothing was changed")
	require.Equal(t, []store.Phase{store.Cancelled, store.Pending}, r.phases(free, locked))
}

func TestAnActionThatIsCutShortSaysWhatIsInDoubt(t *testing.T) {
	t.Parallel()
	link := testdb.Proxy(t)
	r := startOn(t, store.Config{URI: link.URI(), OpTimeout: 3 * time.Second}, gateway.Config{})
	r.submit(store.Request{})
	link.Set(proxy.Trap{Request: proxy.Update, Spring: func([]byte) bool { link.Cut(); return true }})
	defer link.Restore()
	r.post("/cancel?queue=default", "confirmed=yes").says(503, "0 signals changed", "1 more may or may not have changed")
}

func TestAnOutageSignsNobodyOutAndLosesNoForm(t *testing.T) {
	t.Parallel()
	direct, link := start(t, gateway.Config{}), testdb.Proxy(t)
	id := direct.failed(store.Request{})
	r := startOn(t, store.Config{URI: link.URI(), Database: direct.database, OpTimeout: 3 * time.Second}, gateway.Config{Token: token})
	r.post("/sign-in", "token="+token).says(303)
	asked := r.get("/confirm/retry?phase=Failed&back=/review").says(200)

	link.Cut()
	refused := r.send(asked, "reason", "it is mended").says(503, "This try changed nothing", "Try again")
	require.Empty(t, r.post("/sign-out", "").says(503).header.Get("Set-Cookie"), "the session could not be ended")
	link.Restore()
	require.Eventually(t, func() bool { return r.get("/limits").status == 200 }, patience, glance)

	form := url.Values{}
	for _, input := range hiddenInput.FindAllStringSubmatch(refused.body, -1) {
		form.Add(input[1], html.UnescapeString(input[2]))
	}
	done := r.post(refused.find(`id="again".* action="(.*?)"`), form.Encode()).says(303, "1 signal changed")
	require.Equal(t, "/review", done.header.Get("Location"))
	require.Equal(t, "it is mended", r.signal(id).Actions[0].Reason)
}
