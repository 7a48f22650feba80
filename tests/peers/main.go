// Command peers runs the same drain on Spindle, River and Agenda, and prints a table.
// Run it with "make bench-peers". It is a module of its own, so that Spindle's users do not inherit the peers.
//
// Each drain gets a new server, so that none pays for another's background work. One worker
// process with a handler that does nothing is timed from a full queue to its last stored completion.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"syscall"
	"text/tabwriter"
	"time"
)

// A contender is one row of the table.
type contender struct {
	name  string
	jobs  int
	drain func(ctx context.Context, jobs int) (result, error)

	results []result // one for each round
}

// A result is that of one drain.
type result struct {
	rate float64 // jobs a second
	// about states the versions, the settings and the durability.
	about string
}

func main() {
	var (
		jobs       = flag.Int("jobs", 50_000, "how many jobs Spindle and River drain")
		agendaJobs = flag.Int("agenda-jobs", 3_000, "how many jobs Agenda drains")
		rounds     = flag.Int("rounds", 3, "how often each drain is measured")
		only       = flag.String("only", "", "measure only the row of this name")
		river      riverPeer
		agenda     agendaPeer
	)
	flag.DurationVar(&river.fetchCooldown, "river-cooldown", time.Millisecond, "River's FetchCooldown")
	flag.IntVar(&river.connections, "river-connections", 10, "the size of River's pool of connections")
	flag.DurationVar(&agenda.processEvery, "agenda-process-every", 500*time.Millisecond, "Agenda's processEvery")
	flag.IntVar(&agenda.lockLimit, "agenda-lock-limit", slots, "Agenda's lockLimit, or 0 for none")
	flag.BoolVar(&agenda.defaultIndex, "agenda-default-index", false, "leave Agenda its default sort order and index")
	flag.Parse()

	uniqueRiver := river
	uniqueRiver.unique = true
	contenders := slices.DeleteFunc([]*contender{
		{name: "Spindle", jobs: *jobs, drain: spindlePeer{}.drain},
		{name: "River", jobs: *jobs, drain: river.drain},
		{name: "Spindle, fingerprints", jobs: *jobs, drain: spindlePeer{fingerprints: true}.drain},
		{name: "River, unique jobs", jobs: *jobs, drain: uniqueRiver.drain},
		{name: "Agenda", jobs: *agendaJobs, drain: agenda.drain},
	}, func(c *contender) bool { return *only != "" && c.name != *only })

	if err := run(contenders, *rounds); err != nil {
		fmt.Fprintln(os.Stderr, "peers:", err)
		os.Exit(1)
	}
}

func run(contenders []*contender, rounds int) error {
	if len(contenders) == 0 {
		return errors.New("-only names no row of the table")
	}
	if rounds < 1 || slices.ContainsFunc(contenders, func(c *contender) bool { return c.jobs < 1 }) {
		return errors.New("the numbers of rounds and of jobs must be 1 or more")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	// A machine's speed drifts by the minute, so every other round runs backwards.
	order := slices.Clone(contenders)
	for round := range rounds {
		for _, c := range order {
			if err := c.measure(ctx); err != nil {
				return fmt.Errorf("%s: %w", c.name, err)
			}
			fmt.Fprintf(os.Stderr, "Round %d of %d: %s: %.0f jobs/s\n", round+1, rounds, c.name, c.results[round].rate)
		}
		slices.Reverse(order)
	}
	return writeTable(os.Stdout, contenders, rounds)
}

// measure adds a result. It gives up on a drain that is slower than 20 jobs a second.
func (c *contender) measure(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute+time.Duration(c.jobs)*time.Second/20)
	defer cancel()
	r, err := c.drain(ctx, c.jobs)
	c.results = append(c.results, r)
	return err
}

// writeTable compares each contender with the first, round by round.
func writeTable(w io.Writer, contenders []*contender, rounds int) error {
	fmt.Fprintf(w, "%d slots, %d-byte payloads, %d cores; the medians of %d rounds\n\n", slots, len(payload(0)), runtime.NumCPU(), rounds)
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "QUEUE\tJOBS\tJOBS/S\tRANGE\tAGAINST %s\n", contenders[0].name)
	for _, c := range contenders {
		var rates, ratios []float64
		for round, r := range c.results {
			rates, ratios = append(rates, r.rate), append(ratios, r.rate/contenders[0].results[round].rate)
		}
		fmt.Fprintf(table, "%s\t%d\t%.0f\t%.0f to %.0f\t%.2f ×\n", c.name, c.jobs, median(rates), slices.Min(rates), slices.Max(rates), median(ratios))
	}
	if err := table.Flush(); err != nil {
		return err
	}
	var told []string
	for _, c := range contenders {
		if about := c.results[0].about; !slices.Contains(told, about) {
			told = append(told, about)
			fmt.Fprintf(w, "\n%s\n", about)
		}
	}
	return nil
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
