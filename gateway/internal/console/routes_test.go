package console

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/signal-spindle/spindle/gateway/internal/auth"
)

func TestEveryRouteDeclaresItsRole(t *testing.T) {
	var open []string
	for _, rt := range routes() {
		switch changes := strings.HasPrefix(rt.pattern, "POST ") && rt.pattern != "POST /sign-out"; {
		case rt.open:
			open = append(open, rt.pattern)
		case changes, strings.HasPrefix(rt.pattern, "GET /confirm/"):
			assert.Equal(t, auth.Operate, rt.role, rt.pattern)
		default:
			assert.Equal(t, auth.Read, rt.role, rt.pattern)
		}
	}
	require.ElementsMatch(t, []string{"GET /sign-in", "POST /sign-in", "GET /assets/{name}"}, open)
}

func TestOnlyAFormThatComesAgainAtOnceIsARepeat(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r repeats
		runs := 0
		var failure error
		post := func(session, form string) {
			_, err := r.share(sender{"otto", session}, form, func() (answer, error) {
				runs++
				time.Sleep(5 * time.Second)
				if failure != nil {
					return nil, failure
				}
				return func(*visit) {}, nil
			})()
			assert.Equal(t, failure, err)
		}
		post("a", "pause")
		post("a", "pause")
		require.Equal(t, 1, runs)

		post("a", "resume")
		post("a", "pause")
		post("b", "pause")
		time.Sleep(2 * doubleClick)
		failure = errors.New("the database is away")
		post("b", "pause")
		post("b", "pause")
		require.Equal(t, 6, runs)
		require.Empty(t, r.latest)
	})
}
