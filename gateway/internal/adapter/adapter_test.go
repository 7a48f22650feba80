package adapter

import (
	"errors"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/signal-spindle/spindle/store"
)

func TestLabels(t *testing.T) {
	require.NotEqual(t, labelSet{"a": "b,c=d"}.fingerprint(), labelSet{"a": "b", "c": "d"}.fingerprint())
	require.NotEqual(t, labelSet{"a": "bc"}.fingerprint(), labelSet{"ab": "c"}.fingerprint())
	require.Equal(t, "/p", labelSet{"pod": "p"}.target([]string{"namespace", "pod"}))
	require.Empty(t, labelSet{"job": "j"}.target([]string{"namespace", "pod"}))
}

// checkAdapted holds for any input: it is refused by name, ignored, or kept whole.
func checkAdapted(t *testing.T, raw []byte, req store.Request, err error) {
	switch {
	case errors.Is(err, ErrIgnored):
	case err != nil:
		require.IsType(t, &store.InvalidError{}, err)
	default:
		require.NoError(t, req.Validate())
		require.NotEmpty(t, req.Fingerprint)
		require.Equal(t, raw, []byte(req.Payload))
	}
}

func FuzzAlert(f *testing.F) {
	f.Add([]byte(`{"status":"firing","labels":{"pod":"a","b":"\ud83d\ude00"},"startsAt":"2030-01-02T03:04:05Z"}`))
	f.Add([]byte(`{"status":"resolved","labels":null}`))
	f.Fuzz(func(t *testing.T, raw []byte) {
		req, _, err := FromAlert(raw, Options{OnceIfTimed: true, TargetLabels: []string{"namespace", "pod"}})
		checkAdapted(t, raw, req, err)
	})
}

func FuzzEvent(f *testing.F) {
	for _, name := range []string{"event-v1", "event-events-v1"} {
		seed, err := os.ReadFile("../../testdata/" + name + ".json")
		require.NoError(f, err)
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		req, err := FromEvent(raw, Options{OnceIfTimed: true})
		checkAdapted(t, raw, req, err)
	})
}
