package probe

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func prober(check func(context.Context) error) func(path string) *httptest.ResponseRecorder {
	mux := http.NewServeMux()
	Register(mux, check)
	return func(path string) *httptest.ResponseRecorder {
		w := httptest.NewRecorder()
		mux.ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
		return w
	}
}

func TestProbesShareACheckUntilItIsStale(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var checks atomic.Int32
		probe := prober(func(context.Context) error {
			time.Sleep(100 * time.Millisecond)
			if checks.Add(1) > 1 {
				return errors.New("db-7.internal is down")
			}
			return nil
		})
		var probes sync.WaitGroup
		for range 50 {
			probes.Go(func() { assert.Equal(t, http.StatusOK, probe("/readyz").Code) })
		}
		probes.Wait()
		time.Sleep(freshFor - time.Millisecond)
		assert.Equal(t, http.StatusOK, probe("/readyz").Code)

		time.Sleep(time.Millisecond)
		failed := probe("/readyz")
		assert.Equal(t, http.StatusServiceUnavailable, failed.Code)
		assert.NotContains(t, failed.Body.String(), "db-7")
		assert.Equal(t, http.StatusOK, probe("/healthz").Code)
		assert.EqualValues(t, 2, checks.Load())
	})
}

func TestAHangingCheckIsNotWaitedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hang := make(chan struct{})
		defer close(hang)
		probe := prober(func(context.Context) error { <-hang; return nil })
		began := time.Now()
		assert.Equal(t, http.StatusServiceUnavailable, probe("/readyz").Code)
		assert.Equal(t, patience, time.Since(began))
	})
}
