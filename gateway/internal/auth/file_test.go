package auth_test

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/gateway/internal/auth"
	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/testdb"
	"github.com/signal-spindle/spindle/internal/tokens"
	"github.com/signal-spindle/spindle/store"
)

func TestMain(m *testing.M) { os.Exit(testdb.Main(m)) }

const patience, glance = 30 * time.Second, 5 * time.Millisecond

func line(fields, secret string) string {
	return fmt.Sprintf("%s sha256:%x\n", fields, tokens.HashOf(secret))
}

func write(t *testing.T, path string, lines ...string) {
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, []byte(strings.Join(lines, "")), 0o600))
}

// accepted returns those of the secrets "a" and "b" that are good.
func accepted(a *auth.Authenticator) (good string) {
	for _, secret := range []string{"a", "b"} {
		if _, ok := a.Token(secret); ok {
			good += secret
		}
	}
	return good
}

var ada, bob = line("ada read *", "a"), line("bob read *", "b")

func TestTheFileIsFollowedHoweverItIsReplaced(t *testing.T) {
	dir := t.TempDir()
	at := func(name string) string { return filepath.Join(dir, name) }
	swapData := func(to string) { // as Kubernetes does
		require.NoError(t, os.Symlink(to, at("..data_tmp")))
		require.NoError(t, os.Rename(at("..data_tmp"), at("..data")))
	}
	write(t, at("one/tokens"), ada)
	write(t, at("two/tokens"), bob)
	write(t, at("renamed"), ada)
	swapData("one")
	require.NoError(t, os.Symlink("..data/tokens", at("tokens")))
	a := auth.New("").WithFile(at("tokens"), zerolog.Nop())
	require.Equal(t, "a", accepted(a))
	swapData("two")
	require.Equal(t, "b", accepted(a))
	require.NoError(t, os.Rename(at("renamed"), at("tokens")))
	require.Equal(t, "a", accepted(a))

	before, err := os.Stat(at("tokens"))
	require.NoError(t, err)
	write(t, at("tokens"), bob)
	require.NoError(t, os.Chtimes(at("tokens"), time.Time{}, before.ModTime()))
	require.Eventually(t, func() bool { return accepted(a) == "b" }, patience, glance, "though its size and time are the same")
}

func TestAFaultyFileNeverKeepsARemovedToken(t *testing.T) {
	var log bytes.Buffer
	path := filepath.Join(t.TempDir(), "tokens")
	write(t, path, ada, bob)
	a := auth.New("shared").WithFile(path, zerolog.New(&log))
	require.Equal(t, "ab", accepted(a))

	write(t, path, "eve read * hunter2\n", bob)
	require.Equal(t, "b", accepted(a))
	require.Equal(t, 1, strings.Count(log.String(), "line 1"))
	require.NotContains(t, log.String(), "hunter2")

	require.NoError(t, os.Remove(path))
	require.Empty(t, accepted(a))
	require.Contains(t, log.String(), "no such file")
	_, ok := a.Token("shared")
	require.True(t, ok)
	write(t, path, ada)
	require.Equal(t, "a", accepted(a))
}

func TestWhatEndsASession(t *testing.T) {
	ctx, path, database := t.Context(), filepath.Join(t.TempDir(), "tokens"), testdb.Name(t)
	st, err := testdb.Open(ctx, store.Config{URI: testdb.URI(t), Database: database})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, st.Close(context.Background())) })
	write(t, path, ada, bob)
	one, other := auth.New("shared").WithFile(path, zerolog.Nop()), auth.New("shared").WithFile(path, zerolog.Nop())
	signIn := func(secret string, lasts time.Duration) string {
		cookie, _, err := one.SignIn(ctx, st, secret, lasts)
		require.NoError(t, err)
		return cookie
	}
	holder := func(a *auth.Authenticator, cookie string) auth.Principal {
		principal, ok, err := a.Session(ctx, st, cookie)
		assert.NoError(t, err)
		assert.Equal(t, principal.Name != "", ok)
		return principal
	}

	_, _, err = one.SignIn(ctx, st, "wrong", time.Hour)
	require.ErrorIs(t, err, auth.ErrWrongToken)
	first, second, bobs, shared := signIn("a", time.Hour), signIn("a", time.Hour), signIn("b", time.Hour), signIn("shared", time.Hour)
	require.Equal(t, "ada", holder(other, first).Name)
	require.Equal(t, "token", holder(other, shared).Name)
	require.Zero(t, holder(auth.New("replaced"), shared))
	require.Zero(t, holder(auth.New(""), shared))

	stored, err := testdb.Client(t).Database(database).Collection(schema.Sessions).FindOne(ctx, bson.M{}).Raw()
	require.NoError(t, err)
	text, _, _ := strings.Cut(first, ".")
	_, bobsSignature, _ := strings.Cut(bobs, ".")
	for _, forged := range []string{"", ".", stored.Lookup("_id").StringValue(), text + "." + bobsSignature} {
		require.Zero(t, holder(one, forged))
	}

	require.NoError(t, other.SignOut(ctx, st, first))
	require.Zero(t, holder(one, first))
	write(t, path, line("ada operate mail", "a"), line("bob read *", "another"))
	require.Equal(t, auth.Principal{Name: "ada", Roles: []auth.Role{auth.Operate}, Scope: store.Scope{"mail"}}, holder(one, second))
	require.Zero(t, holder(one, bobs))
	write(t, path)
	require.Zero(t, holder(one, second))

	brief := signIn("shared", 10*time.Millisecond)
	require.Eventually(t, func() bool { return holder(one, brief).Name == "" }, patience, glance)
}

func TestSavingTheFileInPlaceRefusesNobody(t *testing.T) {
	path := filepath.Join(t.TempDir(), "tokens")
	write(t, path, ada, bob)
	a := auth.New("").WithFile(path, zerolog.Nop())
	require.Equal(t, "ab", accepted(a))
	saved := make(chan struct{})
	go func() {
		defer close(saved)
		for range 300 {
			assert.NoError(t, os.WriteFile(path, []byte(ada+bob), 0o600))
			time.Sleep(time.Millisecond)
		}
	}()
	for refused := 0; ; {
		select {
		case <-saved:
			require.Zero(t, refused)
			return
		default:
			refused += len("ab") - len(accepted(a))
		}
	}
}
