package bench

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/signal-spindle/spindle/internal/defaults"
	"github.com/signal-spindle/spindle/store"
)

// search measures finding among ten times the usual number of signals. The rare one is the oldest.
func (r *run) search(ctx context.Context) error {
	return r.inScratch(ctx, func(s scratch) error {
		n := 10 * r.Signals
		r.say("searching %d signals", n)
		if err := s.submitOrders(ctx, n); err != nil {
			return err
		}
		for _, c := range []struct {
			name   string
			filter store.Filter
			want   int
		}{
			{"a rare kind", store.Filter{Kind: "refund"}, 1},
			{"a common kind", store.Filter{Kind: "charge"}, defaults.PageSize},
			{"a rare label", store.Filter{Labels: store.Labels{"order": "0"}}, 1},
			{"a common label", store.Filter{Labels: store.Labels{"region": "eu"}}, defaults.PageSize},
		} {
			keys, err := r.keysExaminedBy(ctx, s, func(st *store.Store) error {
				page, err := st.List(ctx, c.filter, "", 0)
				if err == nil && len(page.Signals) != c.want {
					return fmt.Errorf("a search by %s found %d signals, not %d", c.name, len(page.Signals), c.want)
				}
				return err
			})
			if err != nil {
				return err
			}
			r.report.addChecked("Search by "+c.name, float64(keys)/float64(c.want), "keys/signal", atMost(2))
		}
		return r.scan(ctx, s, n)
	})
}

func (s scratch) submitOrders(ctx context.Context, n int) error {
	for from := 0; from < n; from += submitChunk {
		reqs := make([]store.Request, min(submitChunk, n-from))
		for i := range reqs {
			order := strconv.Itoa(from + i)
			reqs[i] = store.Request{Queue: queue, Kind: "charge", Labels: store.Labels{"order": order, "region": "eu"}, Payload: payload}
		}
		if from == 0 {
			reqs[0].Kind, reqs[0].Payload = "refund", []byte(`{"order": 10432}`)
		}
		if _, err := s.store.SubmitBatch(ctx, reqs); err != nil {
			return err
		}
	}
	return nil
}

// scan looks for text that only the oldest of n signals has, page by page.
func (r *run) scan(ctx context.Context, s scratch, n int) error {
	var slowest time.Duration
	examined, found, began := 0, 0, time.Now()
	for after, more := "", true; more; more = after != "" {
		asked := time.Now()
		page, err := s.store.List(ctx, store.Filter{Payload: "10432"}, after, 0)
		if err != nil {
			return err
		}
		slowest = max(slowest, time.Since(asked))
		after, examined, found = page.Next, examined+page.Scan.Examined, found+len(page.Signals)
	}
	if examined != n || found != 1 {
		return fmt.Errorf("a scan of %d signals examined %d, and found %d in place of 1", n, examined, found)
	}
	r.report.addChecked("Scan of payloads, slowest page", float64(slowest.Milliseconds()), "ms", atMost(1.25*float64(defaults.ScanFor.Milliseconds())))
	r.report.add("Scan of payloads", float64(n)/time.Since(began).Seconds(), "signals/s")
	return nil
}
