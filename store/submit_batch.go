package store

import (
	"context"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// A Batch is requests that can be submitted again after an error, and are still stored once
// each. That needs no keys and costs no further write, but lasts only as long as the Batch does.
// It is for trying again within minutes, outside any transaction, from one goroutine.
//
// A signal remembers the last 100 writes of batches that it counted. If that many others reach
// it between two tries, a duplicate is submitted anew, and gets a run if the signal has ended.
type Batch struct {
	store   *Store
	all     []occurrence
	reqs    []Request
	results []Result
	// tries is for a batch that is stored whole.
	tries *wholeTries
}

// A ticket is the id and the time that a request's signal gets, in whichever try creates it.
type ticket struct {
	id string
	at time.Time
	// lastOfBurst is the mark of a write that stores this request with all those after it.
	lastOfBurst string
}

// NewBatch stores nothing yet. It returns an error if a request would be refused as invalid.
func (s *Store) NewBatch(reqs []Request) (*Batch, error) {
	all, _, err := s.acceptAll(context.Background(), reqs)
	if err != nil {
		return nil, err
	}
	b := &Batch{store: s, reqs: slices.Clone(reqs)}
	if burst(all).isLinked() {
		b.tries = &wholeTries{id: s.db.NewID()}
	}
	return b, nil
}

// Submit stores the requests that are not known to be stored, and returns all the results so
// far, in order. One that has a Refusal does not stop the others, unless any has a Ref. After an
// error that is [Retryable], call it again.
func (b *Batch) Submit(ctx context.Context) ([]Result, error) {
	if b.tries != nil {
		all, results, err := b.store.acceptAll(ctx, b.reqs)
		if err != nil {
			return nil, err
		}
		return results, wrap("submit", b.store.submitWhole(ctx, &wholeSubmission{all: all, tries: b.tries}))
	}
	prepare := b.findStored
	if b.all == nil {
		prepare = b.issueTickets
	}
	err := prepare(ctx)
	if err == nil {
		err = b.store.outlastRivals(ctx, func() error { return b.store.submitAll(ctx, unanswered(b.all)) })
	}
	results := make([]Result, len(b.reqs))
	copy(results, b.results)
	return results, wrap("submit", err)
}

func (b *Batch) issueTickets(ctx context.Context) error {
	now, err := b.store.db.Now(ctx)
	if err != nil {
		return err
	}
	b.all, b.results, err = b.store.acceptAll(ctx, b.reqs)
	for i := range b.all {
		b.all[i].ticket = ticket{id: b.store.db.NewID(), at: now}
	}
	return err
}

// findStored answers the requests with fingerprints that an earlier try has stored. The
// others need no search: the index of ids refuses a second signal with one ticket.
func (b *Batch) findStored(ctx context.Context) error {
	keys := map[string]bool{}
	written := slices.DeleteFunc(slices.Clone(unanswered(b.all)), func(o occurrence) bool {
		isTwin := o.hasKey() && keys[o.keyID()]
		keys[o.keyID()] = true
		return isTwin
	})
	bursts := slices.DeleteFunc(groupIntoBursts(written), func(b burst) bool { return b.mark() == nil })
	return db.ForEachParallel(bursts, func(_ int, burst burst) error { return b.store.findStored(ctx, burst) })
}

// mark returns what a write of b leaves on its signal: the ticket of its last request, which stands for those before it too.
func (b burst) mark() []string {
	if last := b[len(b)-1]; last.ticket.id != "" && last.Fingerprint != "" {
		return []string{last.ticket.id}
	}
	return nil
}

func (s *Store) findStored(ctx context.Context, b burst) error {
	tickets := seq.Map(b, func(o occurrence) string { return o.ticket.id })
	marked, err := s.loadAll(ctx, schema.ByFingerprint, b.identity().where(bson.M{"tickets": expr.In(tickets)}), withoutPayload())
	if err != nil {
		return err
	}
	from := 0
	for i, id := range tickets {
		at := slices.IndexFunc(marked, func(d *document) bool { return slices.Contains(d.Tickets, id) })
		if at < 0 {
			continue
		}
		// What was read may not have reached a majority. It has, once a later write to it has.
		confirmed, err := s.db.UpdateOne(ctx, marked[at].where(bson.M{"tickets": id}), bson.M{"$set": bson.M{"beat": beat()}})
		if !confirmed {
			return err
		}
		s.report(b[from:i+1], tickets[from], marked[at])
		from = i + 1
	}
	return nil
}

func storedTickets() bson.M { return expr.If(expr.IsA("$tickets", "array"), "$tickets", bson.A{}) }

// hasStored is the pipeline test that a signal bears the mark of a write which had all of b.
func hasStored(b burst) bson.M {
	last := b[len(b)-1].ticket
	bears := func(id string) bson.M { return bson.M{"$in": bson.A{expr.Literal(id), storedTickets()}} }
	return expr.Or(bears(last.id), bears(last.lastOfBurst))
}

// withTicket is the pipeline expression for a signal's marks and this one. It drops the second
// oldest if there are too many: the first may be its creator's, whose id would go on being refused.
func withTicket(id string) bson.M {
	const most = 100
	all := bson.M{"$concatArrays": bson.A{storedTickets(), expr.Literal([]string{id})}}
	return expr.If(bson.M{"$lte": bson.A{bson.M{"$size": all}, most}}, all,
		bson.M{"$concatArrays": bson.A{bson.M{"$slice": bson.A{all, 1}}, bson.M{"$slice": bson.A{all, 1 - most}}}})
}

// finishTicketed answers what is stored of b, whose first ticket has made a signal, and stores the rest.
func (s *Store) finishTicketed(ctx context.Context, b burst) error {
	if err := s.findStored(ctx, b); err != nil {
		return err
	}
	return s.deduplicate(ctx, unanswered(b))
}
