package wire

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/signal-spindle/spindle/store"
)

func TestARecordsAfterReplacesTheDefault(t *testing.T) {
	base := store.Request{After: []string{"x", "y"}}
	for record, want := range map[string][]string{`{}`: {"x", "y"}, `{"after":null}`: {"x", "y"}, `{"after":["a"]}`: {"a"}, `{"after":[]}`: nil} {
		req, err := Decode([]byte(record), base)
		require.NoError(t, err)
		assert.Equal(t, want, req.After, record)
	}
	assert.Equal(t, []string{"x", "y"}, base.After)
}

func TestDependenciesInWords(t *testing.T) {
	s := store.Signal{
		WaitingFor:   []store.Prerequisite{store.ForApproval, store.ForDependencies},
		Dependencies: store.Dependencies{Total: 10, Unfinished: 3, Failed: 1},
	}
	assert.Equal(t, "an operator's approval; 3 of 10 dependencies", Awaited(s))
	assert.Equal(t, "10 signals: 3 unfinished, 1 failed", Dependencies(s.Dependencies))
	assert.Equal(t, "1 signal", Dependencies(store.Dependencies{Total: 1}))
	assert.Empty(t, Dependencies(store.Dependencies{}))
}
