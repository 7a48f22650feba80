package wire

import (
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/signal-spindle/spindle/store"
)

func TestSearch(t *testing.T) {
	const id = "01JD3Z8Q4N5X6Y7Z8A9BCDEFGH"
	for typed, want := range map[string]Values{
		" " + strings.ToLower(id) + "\u00a0": {"id": id},
		"order=10432 ":                       {"label": "order=10432"},
		"app.kubernetes.io/name = my app":    {"label": "app.kubernetes.io/name=my app"},
		"10432 ":                             {"text": "10432"},
		`"order=10432"`:                      {"text": "order=10432"},
		`"order": "a"`:                       {"text": `"order": "a"`},
		"aGk=":                               {"text": "aGk="},
		"https://shop.example/?order=1":      {"text": "https://shop.example/?order=1"},
		" ":                                  {},
	} {
		assert.Equal(t, want, Search(typed), typed)
	}
}

func TestAFilterForgivesHowItWasTyped(t *testing.T) {
	const query = "queue=+mail+&id=01jd3z8q4n5x6y7z8a9bcdefgh+&label=a%3Db,c&label=d%3De%3Df"
	filter, err := filterOf(query, ParseFilter)
	require.NoError(t, err)
	want := store.Filter{Queue: "mail", IDs: []string{"01JD3Z8Q4N5X6Y7Z8A9BCDEFGH"}, Labels: store.Labels{"a": "b,c", "d": "e=f"}}
	assert.Equal(t, want, filter)
	link, err := url.Parse(FormatFilter(filter).At("/"))
	require.NoError(t, err)
	assert.Equal(t, []string{"a=b,c", "d=e=f"}, link.Query()["label"])

	for query, want := range map[string]string{
		"queue=+": "queue must be a name", "label=a": "label must be NAME=VALUE", "label=a%3D%00b%3Dc": "label must not contain a NUL",
		"label=a%3D1&label=a%3D2": "has not been given yet", "label=a%3D%ff": "label is not valid UTF-8",
	} {
		_, err := filterOf(query, ParseSelection)
		assert.ErrorContains(t, err, want, query)
	}

	now := time.Now()
	audit, err := ParseAuditFilter(Values{"actor": "ada ", "signal": "01jd3z8q4n5x6y7z8a9bcdefgh", "action": "Retry", "since": "1h"}, now)
	require.NoError(t, err)
	assert.Equal(t, store.AuditFilter{Actor: "ada", Signal: want.IDs[0], Action: store.ActionRetry, Since: now.Add(-time.Hour)}, audit)
}

func TestGist(t *testing.T) {
	for text, want := range map[string]string{
		"Traceback (most recent call last):\r\n  File \"a.py\", line 1, in <module>\r\nKeyError: 'sku'\r\n": "KeyError: 'sku'",
		"exit status 1: …()\n  File \"a.py\", line 9, in pay\nValueError: no":                               "ValueError: no",
		"panic: boom\n\ngoroutine 1:\n\tmain.go:3":                                                          "panic: boom goroutine 1: main.go:3",
	} {
		assert.Equal(t, want, Gist(text))
	}
}

func TestExcerpt(t *testing.T) {
	assert.Empty(t, Excerpt([]byte("null"), ""))
	assert.Equal(t, `{ "a": 1 }`, Excerpt([]byte("{\n  \"a\": 1\n}"), "absent"))
	assert.Regexp(t, `^…é+Order 10432é+…$`, Excerpt([]byte(`"`+strings.Repeat("é", 900)+"Order 10432"+strings.Repeat("é", 900)+`"`), "order 10432"))
	assert.Equal(t, "db-1", Caption(store.Signal{Fingerprint: strings.Repeat("ab", 32), Target: "db-1"}))
}
