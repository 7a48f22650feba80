package auth_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/signal-spindle/spindle/gateway/internal/auth"
)

func TestOnlyTheTokenGivesAPrincipal(t *testing.T) {
	for header, want := range map[string]string{
		"Bearer secret": "token", "bearer  secret ": "token",
		"": "", "Bearer": "", "Bearer secre": "", "Bearer secrets": "", "Basic secret": "", "secret": "",
	} {
		principal, ok := auth.New("secret").Header(http.Header{"Authorization": {header}})
		assert.Equal(t, want, principal.Name, header)
		assert.Equal(t, want != "", ok, header)

		principal, ok = auth.New("").Header(http.Header{"Authorization": {header}})
		assert.True(t, ok)
		assert.Equal(t, "local", principal.Name)
	}
}

func TestASessionEndsAndCannotBeExtended(t *testing.T) {
	a := auth.New("secret")
	valid := func(value string) bool {
		_, ok := a.Session(value)
		return ok
	}
	current, ended := a.NewSession(time.Now().Add(time.Hour)), a.NewSession(time.Now().Add(-time.Second))
	later, _, _ := strings.Cut(current, ".")
	_, oldSignature, _ := strings.Cut(ended, ".")
	require.True(t, valid(current))
	require.False(t, valid(ended))
	require.False(t, valid(later+"."+oldSignature))
	require.False(t, valid(auth.New("").NewSession(time.Now().Add(time.Hour))))
}
