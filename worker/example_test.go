package worker_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"time"

	"github.com/signal-spindle/spindle/store"
	"github.com/signal-spindle/spindle/worker"
)

func restart(context.Context, []byte) error { return nil }

func Example() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()

	st, err := store.Open(ctx, store.Config{URI: "mongodb://127.0.0.1:27470/?directConnection=true"})
	if err != nil {
		fmt.Println(err)
		return
	}
	defer st.Close(ctx)

	pool, err := worker.New(st, worker.Config{Queues: []string{"remediate"}, Concurrency: 32},
		worker.HandlerFunc(func(ctx context.Context, spin *worker.Spin) error {
			return restart(ctx, spin.Payload)
		}))
	if err == nil {
		err = pool.Run(ctx) // until Ctrl-C, and then it drains
	}
	fmt.Println(err)
}

// A typed handler whose charge can never begin twice.
func ExampleStepOnce() {
	type order struct{ Cents int }
	charge := store.Kind[order]{Name: "charge", Queue: "shop"}

	mux := worker.NewMux()
	worker.On(mux, charge, func(ctx context.Context, spin *worker.Spin, o order) error {
		receipt, err := worker.StepOnce(ctx, spin, "pay", func(context.Context) (string, error) {
			return fmt.Sprint("paid ", o.Cents), nil
		})
		if err != nil {
			return err
		}
		fmt.Println(receipt)
		return spin.SetOutput(receipt)
	})

	// A pool would do this: see the package's example.
	_ = mux.Handle(context.Background(), &worker.Spin{Signal: store.Signal{Kind: "charge", Payload: []byte(`{"cents": 250}`)}})
	// Output: paid 250
}

// A handler can be tested without a database.
func ExampleSpin() {
	handle := func(ctx context.Context, spin *worker.Spin) error {
		var order struct{ Cents int }
		if err := json.Unmarshal(spin.Payload, &order); err != nil {
			return worker.Permanent(err)
		}
		if err := spin.Acknowledge(ctx, 10*time.Minute); err != nil {
			return err
		}
		return worker.RetryAfter(time.Minute, errors.New("the bank is closed"))
	}

	err := handle(context.Background(), &worker.Spin{Signal: store.Signal{Payload: []byte(`{"cents": "ten"}`)}})
	fmt.Println(worker.IsPermanent(err))
	err = handle(context.Background(), &worker.Spin{Signal: store.Signal{Payload: []byte(`{"cents": 10}`)}})
	fmt.Println(worker.RetryDelay(err))
	// Output:
	// true
	// 1m0s true
}
