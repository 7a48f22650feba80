package bench

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"golang.org/x/sync/errgroup"

	"github.com/signal-spindle/spindle/gateway"
	"github.com/signal-spindle/spindle/store"
)

// submit compares SubmitBatch with a bare insertMany of the very documents that
// it stored, encoded beforehand, into the same indexes.
func (r *run) submit(ctx context.Context) error {
	r.say("Submit in batches: %d signals, and as many bare inserts", r.Signals)
	var ours, bare float64
	var documents []bson.Raw
	err := r.inScratch(ctx, func(s scratch) (err error) {
		ours, err = perSecond(r.Signals, func() error { return s.fill(ctx, r.Signals, 0) })
		if err != nil {
			return err
		}
		cursor, err := s.signals.Find(ctx, bson.M{})
		if err != nil {
			return err
		}
		return cursor.All(ctx, &documents)
	})
	if err != nil {
		return err
	}
	if len(documents) != r.Signals {
		return fmt.Errorf("submitted %d signals, and found %d", r.Signals, len(documents))
	}
	err = r.inScratch(ctx, func(s scratch) (err error) {
		bare, err = perSecond(r.Signals, func() error {
			for chunk := range slices.Chunk(documents, submitChunk) {
				if _, err := s.signals.InsertMany(ctx, chunk, options.InsertMany().SetOrdered(false)); err != nil {
					return err
				}
			}
			return nil
		})
		return err
	})
	if err == nil {
		r.report.add("Baseline: insertMany", bare, signalsPerSecond)
		r.report.add("Submit in batches", ours, signalsPerSecond)
		r.report.check("against insertMany", ours/bare, times, atLeast(0.5))
	}
	return err
}

// gateway times 100 clients that each post one signal after another.
func (r *run) gateway(ctx context.Context) error {
	for _, c := range []struct {
		name        string
		fingerprint func(i int) int
	}{
		{"Gateway p95, 100 clients, one fingerprint", func(int) int { return 0 }},
		{"Gateway p95, 100 clients, all different", func(i int) int { return i }},
	} {
		r.say("%s", c.name)
		err := r.inScratch(ctx, func(s scratch) error {
			took, err := postAll(ctx, s.store, r.Signals/5, c.fingerprint)
			if err == nil {
				r.report.addChecked(c.name, percentile(took, 95), "ms", atMost(50))
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func postAll(ctx context.Context, st *store.Store, n int, fingerprint func(int) int) ([]time.Duration, error) {
	const clients = 100
	g, err := gateway.New(st, gateway.Config{})
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: clients}, Timeout: time.Minute}
	url, took := "http://"+listener.Addr().String()+"/api/v1/signals", make([]time.Duration, n)

	return took, while(ctx, func(ctx context.Context) error { return g.Serve(ctx, listener) }, func() error {
		defer client.CloseIdleConnections()
		var group errgroup.Group
		for first := range clients {
			group.Go(func() (err error) {
				for i := first; i < n && err == nil; i += clients {
					began := time.Now()
					err = post(client, url, fmt.Sprintf(`{"queue":%q,"fingerprint":"alert/%d","payload":%s}`, queue, fingerprint(i), payload))
					took[i] = time.Since(began)
				}
				return err
			})
		}
		return group.Wait()
	})
}

func post(client *http.Client, url, body string) error {
	response, err := client.Post(url, "application/json", strings.NewReader(body))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusCreated && response.StatusCode != http.StatusAccepted {
		return fmt.Errorf("the gateway answered %s: %s", response.Status, answer)
	}
	return err
}
