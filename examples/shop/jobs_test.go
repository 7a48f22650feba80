package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/signal-spindle/spindle/store"
	"github.com/signal-spindle/spindle/worker"
	"github.com/signal-spindle/spindle/worker/workertest"
)

// These tests need no database.

var aCharge = Charge.Request(Order{Customer: "ada@example.com", Cents: 4200})

// withPartner returns the shop's jobs, with a partner that answers with these
// statuses and then agrees to everything. It counts the times that it has agreed.
func withPartner(t *testing.T, statuses ...int) (mux *worker.Mux, agreed *atomic.Int64) {
	agreed = new(atomic.Int64)
	var requests atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if i := int(requests.Add(1)) - 1; i < len(statuses) {
			w.Header().Set("Retry-After", "30")
			w.WriteHeader(statuses[i])
			return
		}
		fmt.Fprintf(w, `{"payment": "pay-%d"}`, agreed.Add(1))
	}))
	t.Cleanup(server.Close)
	return jobs{partner: partner(server.URL)}.mux(), agreed
}

func TestACrashAfterPayingDoesNotPayAgain(t *testing.T) {
	mux, payments := withPartner(t)
	report := workertest.Run(t, mux, aCharge, workertest.CrashAfterStep("pay")).Again()

	receipt, err := store.OutputOf[Receipt](report.Signal)
	require.NoError(t, err)
	assert.Equal(t, Receipt{Payment: "pay-1"}, receipt)
	assert.EqualValues(t, 1, payments.Load())
}

func TestACrashWhilePayingAsksAnOperator(t *testing.T) {
	mux, payments := withPartner(t)
	report := workertest.Run(t, mux, aCharge, workertest.CrashInStep("pay"))
	assert.True(t, report.RequiresManualReview)
	assert.Equal(t, []string{"pay"}, report.StepsBegun)

	assert.Equal(t, store.Completed, report.Retry("pay").Phase)
	assert.EqualValues(t, 1, payments.Load())
}

func TestThePartnersAnswerDecidesWhatBecomesOfACharge(t *testing.T) {
	for status, want := range map[int]struct {
		phase  store.Phase
		review bool
	}{
		http.StatusTooManyRequests: {phase: store.Pending},
		http.StatusPaymentRequired: {phase: store.Failed},
		http.StatusBadGateway:      {phase: store.Timeout, review: true},
	} {
		mux, _ := withPartner(t, status)
		report := workertest.Run(t, mux, aCharge)
		assert.Equal(t, want.phase, report.Phase, status)
		assert.Equal(t, want.review, report.RequiresManualReview, status)
	}
}

func TestAPartnerThatIsDownHasChargedNothing(t *testing.T) {
	down := httptest.NewServer(nil)
	down.Close()
	report := workertest.Run(t, jobs{partner: partner(down.URL)}.mux(), aCharge)
	assert.Equal(t, store.Pending, report.Phase)
	assert.Empty(t, report.StepsBegun)
}

func TestAConfirmationLeadsToOneLetterWithTheReceipt(t *testing.T) {
	request := Confirm.Request(Order{Customer: "ada@example.com", Cents: 4200})
	for payment, output := range map[string]json.RawMessage{"pay-1": []byte(`{"payment": "pay-1"}`), "on file": nil} {
		report := workertest.RunAfter(t, jobs{}.mux(), request, []store.Input{{ID: "7", Phase: store.Completed, Output: output}})
		require.Len(t, report.FollowUps, 1)
		assert.JSONEq(t, `{"to": "ada@example.com", "text": "Your order 7 is paid. Payment: `+payment+`."}`, string(report.FollowUps[0].Payload))
	}
}

func TestWaitingForThePartnerCostsNoAttempt(t *testing.T) {
	mux, letters := withPartner(t, http.StatusTooManyRequests, http.StatusTooManyRequests)
	request := Email.Request(Letter{To: "ada@example.com", Text: "Hello"})
	request.MaxAttempts = 1
	report := workertest.Run(t, mux, request)
	delay, _ := worker.SnoozeDelay(report.Err)
	assert.Equal(t, 30*time.Second, delay)

	assert.Equal(t, store.Completed, report.Again().Again().Phase)
	assert.EqualValues(t, 1, letters.Load())
}

func TestAnImportGoesOnFromItsCheckpoint(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `{"products": [{"sku": %q}], "of": 4}`, r.URL.Path)
	}))
	defer server.Close()
	var saved []Product
	mux := jobs{partner(server.URL), func(_ context.Context, products []Product) error {
		saved = append(saved, products...)
		return nil
	}}.mux()

	report := workertest.Run(t, mux, Import.Request(Catalogue{Supplier: "acme"}), workertest.CrashAfterCheckpoint(2))
	assert.Len(t, saved, 2)

	report = report.Again()
	assert.Equal(t, store.Completed, report.Phase)
	assert.Equal(t, store.Progress{Done: 4, Total: 4, Note: "pages from acme"}, report.Progress)
	assert.Equal(t, []Product{{SKU: "/pages/1"}, {SKU: "/pages/2"}, {SKU: "/pages/3"}, {SKU: "/pages/4"}}, saved)
}
