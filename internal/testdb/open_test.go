package testdb

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/signal-spindle/spindle/store"
)

func TestReachOutlastsASilentFirstContact(t *testing.T) {
	link := Proxy(t)
	cfg := store.Config{URI: link.URI(), Database: Name(t)}
	link.Cut()
	var errs []error
	st, err := Reach(func() (*store.Store, error) {
		defer link.Restore()
		st, err := store.Open(t.Context(), cfg)
		errs = append(errs, err)
		return st, err
	})
	require.NoError(t, err)
	require.NoError(t, st.Close(t.Context()))
	require.ErrorIs(t, errs[0], store.ErrUnreachable)
}
