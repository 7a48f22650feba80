package tokens_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/signal-spindle/spindle/internal/tokens"
	"github.com/signal-spindle/spindle/store"
)

func hash(secret string) string { return fmt.Sprintf("sha256:%x", tokens.HashOf(secret)) }

func reader(name string) tokens.Token {
	return tokens.Token{Name: name, Roles: []tokens.Role{tokens.Read}}
}

func TestAFileReadsTheSameHoweverItWasSaved(t *testing.T) {
	clean := "zoë@example.com read,work * " + hash("a") + "\nam submit a,b.c " + hash("b") + "\n"
	for _, text := range []string{
		clean, "\ufeff" + clean, strings.TrimSpace(clean), strings.ReplaceAll(clean, "\n", "\r\n"),
		strings.ReplaceAll(clean, " ", " \t"), "# ours\n\n" + strings.ReplaceAll(clean, "\n", " # why\n \n"),
	} {
		all, err := tokens.Parse(text)
		require.NoError(t, err)
		require.Equal(t, []tokens.Token{
			{Name: "zoë@example.com", Roles: []tokens.Role{tokens.Read, tokens.Work}, Hash: tokens.HashOf("a")},
			{Name: "am", Roles: []tokens.Role{tokens.Submit}, Queues: store.Scope{"a", "b.c"}, Hash: tokens.HashOf("b")},
		}, all)
	}
	_, err := tokens.Parse("\xff\xfea\x00m\x00")
	require.ErrorContains(t, err, "UTF-16")
	_, err = tokens.Parse(strings.ReplaceAll("# ours\n"+clean, "\n", "\r"))
	require.ErrorContains(t, err, "carriage return")
}

func TestABadLineIsNamedButNotQuoted(t *testing.T) {
	for line, says := range map[string]string{
		"hunter2":                             "4 fields",
		"bob read, work * " + hash("b"):       "4 fields",
		"bob read * hunter2":                  "never the secret",
		"bob read * " + hash("b")[:69]:        "64 hex digits",
		"bob read * " + hash(""):              "empty secret",
		"bob hunter2 * " + hash("b"):          "roles",
		"bob read hunter2/ " + hash("b"):      "queues",
		"bob read a,* " + hash("b"):           "queues",
		"bob read a, " + hash("b"):            "queues",
		"hunter2! read * " + hash("b"):        "name",
		"Token read * " + hash("b"):           "reserved",
		"ADA read * " + hash("b"):             "same name",
		"hunter2 operate * " + hash("secret"): "same secret",
	} {
		all, err := tokens.Parse("ada read * " + hash("secret") + "\n\n" + line + "\neve read * " + hash("e"))
		require.ErrorContains(t, err, "line 3: ", line)
		require.ErrorContains(t, err, says, line)
		require.NotContains(t, err.Error(), "hunter2")
		require.Len(t, all, 2, line)
	}
}

func TestConcurrentAddsAllLandAndOneTakesEachName(t *testing.T) {
	path := filepath.Join(t.TempDir(), "tokens")
	secrets := make([]string, 40)
	var adds sync.WaitGroup
	for i := range secrets {
		adds.Go(func() {
			secret, err := tokens.Add(path, reader(fmt.Sprint("n", i/2)))
			if err != nil {
				assert.ErrorContains(t, err, "already a token")
			}
			secrets[i] = secret
		})
	}
	adds.Wait()
	all, err := tokens.Load(path)
	require.NoError(t, err)
	require.Len(t, all, 20)
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	for i := 0; i < len(secrets); i += 2 {
		secret := secrets[i] + secrets[i+1] // one is empty
		require.Contains(t, string(text), fmt.Sprintf("n%d read * %s\n", i/2, hash(secret)))
		require.NotContains(t, string(text), secret)
	}
	info, err := os.Stat(path)
	require.NoError(t, err)
	require.Equal(t, os.FileMode(0o600), info.Mode())
}

func TestEditsKeepTheRestOfTheFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "tokens")
	written := "\ufeff# ours\r\nada read * " + hash("a")
	require.NoError(t, os.WriteFile(path, []byte(written), 0o600))
	require.NoError(t, os.Chmod(path, 0o640))
	for _, refused := range []tokens.Token{reader("Ada"), reader("local"), reader("a b"), reader("#a"), {Name: "idle"}} {
		_, err := tokens.Add(path, refused)
		require.Error(t, err, refused.Name)
	}
	secret, err := tokens.Add(path, reader("bob"))
	require.NoError(t, err)
	require.NoError(t, tokens.Remove(path, "ada"))
	require.ErrorContains(t, tokens.Remove(path, "ada"), "no token has that name")

	text, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, "\ufeff# ours\r\n"+strings.Repeat(" ", len("ada read * "+hash("a")))+"\nbob read * "+hash(secret)+"\n", string(text), "no line moves")
	info, err := os.Stat(path)
	require.NoError(t, err)
	require.Equal(t, os.FileMode(0o640), info.Mode())
}
