package auth_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/signal-spindle/spindle/gateway/internal/auth"
)

func TestOnlyTheTokenGivesAPrincipal(t *testing.T) {
	for header, want := range map[string]string{
		"Bearer secret": "token", "bearer  secret ": "token", "Basic YW55OnNlY3JldA==": "token", "Basic c2VjcmV0Og==": "",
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
