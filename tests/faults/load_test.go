package faults_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/pace"
	"github.com/signal-spindle/spindle/store"
	"github.com/signal-spindle/spindle/tests/internal/check"
	"github.com/signal-spindle/spindle/tests/internal/ledger"
)

// A feed is a stream of submissions to one queue, in bursts of random size.
type feed struct {
	queue    string
	every    time.Duration
	maxBurst int
}

// The feeds come to 225 submissions a second. The large bursts are what make
// workers claim and complete in transactions.
var feeds = []feed{
	{singleQueue, 100 * time.Millisecond, 9},
	{batchQueue, 100 * time.Millisecond, 4},
	{batchQueue, time.Second, 299},
}

// On a machine that cannot keep up, a feed waits for a backlog to shrink, and
// rests after a slow answer.
const (
	maxBacklog = 600
	maxRest    = 2 * time.Second
)

type submission struct {
	Queue       string        `json:"queue"`
	Payload     ledger.Script `json:"payload"`
	Fingerprint string        `json:"fingerprint,omitempty"`
	Target      string        `json:"target,omitempty"`
	Priority    int           `json:"priority,omitempty"`
	MaxAttempts int           `json:"maxAttempts,omitempty"`
	AtMostOnce  bool          `json:"atMostOnce,omitempty"`

	OccurredAt      time.Time `json:"occurredAt,omitzero"`
	OncePerIncident bool      `json:"oncePerIncident,omitempty"`
	RunAgain        bool      `json:"runAgain,omitempty"`
	StartWithin     string    `json:"startWithin,omitempty"`
}

func invent(queue string, dice *rand.Rand) submission {
	chance := func(percent float64) bool { return dice.Float64()*100 < percent }
	s := submission{Queue: queue, Priority: dice.IntN(3), MaxAttempts: 1 + dice.IntN(5)}
	switch {
	case chance(1): // only heartbeats keep this claim
		s.Payload.FirstLasts = window + heartbeat
	case chance(15):
		s.Payload.Lasts = time.Duration(dice.IntN(400)) * time.Millisecond
	}
	if chance(4) {
		s.Payload.Fails = 1 + dice.IntN(2)
	}
	switch {
	case chance(0.5): // ends Blocked
		s.Fingerprint, s.Payload = fmt.Sprint("doomed-", dice.IntN(3)), ledger.Script{Doomed: true}
		return s
	case chance(10): // comes again and again, often while it is active
		s.Fingerprint, s.MaxAttempts = fmt.Sprint("recurring-", dice.IntN(25)), 5
		return s
	case chance(50):
		s.Fingerprint = fmt.Sprint("unique-", dice.Uint64())
	}
	if s.AtMostOnce = chance(8); chance(12) {
		s.Target = fmt.Sprint("target-", dice.IntN(30))
	}
	return s
}

// withVersion2 gives some submissions a field that schema version 1 lacks.
func withVersion2(s submission, dice *rand.Rand) submission {
	const incidentLasts = 2 * time.Second
	repeating := submission{Queue: s.Queue, Payload: s.Payload, MaxAttempts: 5}
	repeating.Payload.Doomed = false
	switch percent := dice.IntN(100); {
	case percent < 3: // the current incident, or a straggler from the one before
		repeating.Fingerprint, repeating.OncePerIncident = fmt.Sprint("incident-", dice.IntN(3)), true
		repeating.OccurredAt = time.Now().Truncate(incidentLasts).Add(-time.Duration(dice.IntN(2)) * incidentLasts)
		return repeating
	case percent < 6:
		repeating.Fingerprint, repeating.RunAgain = fmt.Sprint("again-", dice.IntN(3)), true
		return repeating
	case percent < 9:
		s.StartWithin = fmt.Sprint(1+dice.IntN(200), "ms")
	}
	return s
}

// startLoad submits through the gateway until stop, which returns what was accepted.
func (r *run) startLoad(dice *rand.Rand) (stop func() []check.Receipt) {
	ctx, cancel := context.WithCancel(context.Background())
	var feeding sync.WaitGroup
	receipts, url := make([][]check.Receipt, len(feeds)), r.gateway.URL
	for i, f := range feeds {
		dice := fork(dice)
		feeding.Go(func() {
			for took := time.Duration(0); pace.Sleep(ctx, max(f.every-took, min(3*took, maxRest))); {
				began := time.Now()
				if r.backlogged(ctx, f.queue) {
					continue
				}
				burst := make([]submission, 1+dice.IntN(f.maxBurst))
				for i := range burst {
					burst[i] = invent(f.queue, dice)
					if !r.mixed {
						burst[i] = withVersion2(burst[i], dice)
					}
				}
				accepted, err := post(url, burst)
				assert.NoError(r, err)
				receipts[i], took = append(receipts[i], accepted...), time.Since(began)
			}
		})
	}
	stop = func() (all []check.Receipt) {
		cancel()
		feeding.Wait()
		for _, some := range receipts {
			all = append(all, some...)
		}
		return all
	}
	r.Cleanup(func() { stop() })
	return stop
}

// backlogged is false during an outage: submissions must meet that too.
func (r *run) backlogged(ctx context.Context, queue string) bool {
	ctx, cancel := context.WithTimeout(ctx, 250*time.Millisecond)
	defer cancel()
	n, _ := r.signals.CountDocuments(ctx, bson.M{"phase": store.Pending, "queue": queue})
	return n > maxBacklog
}

// post returns a receipt for each submission that was accepted. A 503 may come with some.
func post(gateway string, burst []submission) (receipts []check.Receipt, err error) {
	body, err := json.Marshal(burst)
	if err != nil {
		return nil, err
	}
	client, sent := http.Client{Timeout: time.Minute}, ledger.Now()
	response, err := client.Post(gateway+"/api/v1/signals", "application/json", bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	var answer struct {
		Detail  string
		Results []struct{ ID string }
	}
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil {
		return nil, err
	}
	for _, result := range answer.Results {
		if result.ID != "" {
			receipts = append(receipts, check.Receipt{Signal: result.ID, Sent: sent, Answered: ledger.Now()})
		}
	}
	if whole := response.StatusCode == http.StatusOK && len(receipts) == len(burst); !whole && response.StatusCode != http.StatusServiceUnavailable {
		return receipts, fmt.Errorf("the gateway answered %s, with %d ids for %d submissions: %s", response.Status, len(receipts), len(burst), answer.Detail)
	}
	return receipts, nil
}
