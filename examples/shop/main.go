// Shop is a small backend on Spindle. One process takes orders, does the work that
// follows from them, takes back the work of a process that died, and serves the console.
// See README.md.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"
	"golang.org/x/sync/errgroup"

	"github.com/signal-spindle/spindle/distributor"
	"github.com/signal-spindle/spindle/gateway"
	"github.com/signal-spindle/spindle/store"
	"github.com/signal-spindle/spindle/worker"
)

var (
	listen      = flag.String("listen", "127.0.0.1:8080", "serve the shop and the console at this `address`")
	partnerURL  = flag.String("partner", "http://127.0.0.1:8081", "the `URL` of the partner that charges, mails and supplies")
	refreshCron = flag.String("refresh", "0 3 * * *", "import acme's catalogue on this `cron` schedule, in London's time; empty for never")

	mongoURI = cmp.Or(os.Getenv("SPINDLE_MONGO_URI"), "mongodb://127.0.0.1:27470/?directConnection=true")
	database = cmp.Or(os.Getenv("SPINDLE_DATABASE"), "shop")
)

// timing is short, so that you can watch the shop recover. The defaults suit production.
var timing = store.Timing{Heartbeat: 2 * time.Second, ReclaimAfter: 6 * time.Second, AckTimeout: 6 * time.Second}

func main() {
	flag.Parse()
	if err := run(slog.Default()); err != nil {
		slog.Error("the shop has stopped", "error", err)
		os.Exit(1)
	}
}

func run(log *slog.Logger) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	// The store shares the shop's client, so that it can join the shop's transactions.
	client, err := mongo.Connect(options.Client().ApplyURI(mongoURI).SetWriteConcern(writeconcern.Majority()))
	if err != nil {
		return err
	}
	defer func() { _ = client.Disconnect(ctx) }()
	st, err := store.Open(ctx, store.Config{Client: client, Database: database, Slog: log})
	if err != nil {
		return err
	}
	defer st.Close(ctx)
	s := shop{signals: st, db: client.Database(database)}
	if err := s.setPolicies(ctx, *refreshCron); err != nil {
		return err
	}

	pool, err := worker.New(st, worker.Config{
		Queues: []string{Charge.Queue, Email.Queue}, Concurrency: 8, Timing: timing, Slog: log,
		Kinds: map[string]worker.KindLimits{Import.Name: {Slots: 2}}, // so that imports cannot hold up a charge
	}, jobs{partner(*partnerURL), s.saveProducts}.mux())
	if err != nil {
		return err
	}
	sweeper, err := distributor.New(st, distributor.Config{
		Heartbeat: timing.Heartbeat, ReclaimAfter: timing.ReclaimAfter, LeaderLease: timing.ReclaimAfter, Slog: log,
	})
	if err != nil {
		return err
	}
	// Without a token it answers only this machine. Behind a proxy, set one.
	console, err := gateway.New(st, gateway.Config{Token: os.Getenv("SPINDLE_TOKEN"), Timing: timing, Slog: log})
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", *listen)
	if err != nil {
		return err
	}
	log.Info("the shop is open", "url", "http://"+listener.Addr().String())

	group, ctx := errgroup.WithContext(ctx)
	routes := http.NewServeMux()
	routes.HandleFunc("POST /shop/orders", s.placeOrder)
	routes.HandleFunc("POST /shop/imports/{supplier}", s.startImport)
	routes.Handle("/", console.Handler(ctx))
	server := &http.Server{Handler: routes, ReadHeaderTimeout: 10 * time.Second}

	group.Go(func() error { return pool.Run(ctx) })
	group.Go(func() error { return sweeper.Run(ctx) })
	group.Go(func() error {
		<-ctx.Done()
		return server.Shutdown(context.WithoutCancel(ctx))
	})
	group.Go(func() error {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	})
	return group.Wait()
}
