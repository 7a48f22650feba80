package wire

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/signal-spindle/spindle/store"
)

func TestARecordsLabelsAddToTheDefaultsAndLeaveThemAlone(t *testing.T) {
	base := store.Request{Labels: store.Labels{"team": "db", "env": "prod"}}
	for record, want := range map[string]store.Labels{
		`{"labels": {"env": "test", "Env": "", "a.b$": "\ud83d\ude00"}}`: {"team": "db", "env": "test", "Env": "", "a.b$": "😀"},
		`{"labels": {}}`:   {"team": "db", "env": "prod"},
		`{"labels": null}`: {"team": "db", "env": "prod"},
	} {
		req, err := Decode([]byte(record), base)
		require.NoError(t, err)
		require.Equal(t, want, req.Labels)
		require.Equal(t, store.Labels{"team": "db", "env": "prod"}, base.Labels)
	}
}

func TestLabelsAsText(t *testing.T) {
	var labels Labels
	require.NoError(t, Parse("label", &labels, "query=a=1,b=2"))
	require.NoError(t, Parse("label", &labels, "empty="))
	require.ErrorContains(t, Parse("label", &labels, "team"), `label must be NAME=VALUE, not "team"`)
	require.ErrorContains(t, Parse("label", &labels, "=db"), "NAME=VALUE")
	require.ErrorContains(t, Parse("label", &labels, "query=c"), `has not been given yet, not "query=c"`)
	require.Equal(t, Labels{"query": "a=1,b=2", "empty": ""}, labels)
}
