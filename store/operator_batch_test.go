package store_test

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/mongod"
	"github.com/signal-spindle/spindle/internal/testdb"
	"github.com/signal-spindle/spindle/internal/testdb/proxy"
	"github.com/signal-spindle/spindle/store"
)

var retryCancelled = store.Decision{Action: store.ActionRetry, Filter: inPhases(store.Cancelled)}

// counts returns how many signals a report has as changed, skipped and unconfirmed.
func counts(report store.Report) []int {
	return []int{report.Changed, report.Skipped, report.Unconfirmed}
}

// actTapped carries d out, and returns the commands on signals that it took.
func (r *rig) actTapped(tap *tap, d store.Decision) (report store.Report, sent []bson.Raw) {
	r.t.Helper()
	sent = tap.during(func() { report = r.act(d) })
	return report, slices.DeleteFunc(sent, func(command bson.Raw) bool {
		_, collection := nameOf(command)
		return collection != r.signals().Name() || proxy.Probe(command)
	})
}

// cancelled stores n Cancelled signals.
func (r *rig) cancelled(n int, request func(i int) store.Request) []string {
	r.t.Helper()
	ids := r.submitN(n, request)
	require.Equal(r.t, n, r.act(store.Decision{Action: store.ActionCancel, Filter: store.Filter{IDs: ids}}).Changed)
	return ids
}

// tappedOn is tapped for either kind of client.
func (r *rig) tappedOn(open opener) (*rig, *tap) {
	tap := new(tap)
	return open(r, testdb.URI(r.t), tap.driver()).patient(), tap
}

func TestBulkActionsGoInBatches(t *testing.T) {
	t.Parallel()
	for name, connect := range map[string]func(*testing.T) (*rig, *tap){
		"own client":      func(t *testing.T) (*rig, *tap) { return unopened(t).tapped() },
		"caller's client": func(t *testing.T) (*rig, *tap) { return unopened(t).tappedOn(byClient) },
		"mongos": func(t *testing.T) (*rig, *tap) {
			r, link := unopened(t), testdb.Proxy(t)
			if !r.routed() {
				link.PoseAsMongos(0)
			}
			return r.tapped(onURI(link.URI()))
		},
		"standalone": func(t *testing.T) (*rig, *tap) {
			server := testdb.Server(t, mongod.Config{Role: mongod.Standalone})
			return blank(t).tapped(onURI(server.URI()))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const n = 300
			r, tap := connect(t)
			r.submitN(n, fingerprinted)
			dryRun := retryCancelled
			dryRun.DryRun = true
			for _, d := range []store.Decision{cancelEverything, dryRun, retryCancelled} {
				report, sent := r.actTapped(tap, d)
				assert.Equal(t, []int{n, 0, 0}, counts(report))
				assert.Len(t, report.Counted, n)
				assert.Less(t, len(sent), 10+2, "%+v", d) // two take the notes of the audit trail out
			}
			assert.Len(t, r.listIDs(inPhases(store.Pending)), n)
		})
	}
}

func TestABatchLeavesEachSignalAsItsOwnWriteWould(t *testing.T) {
	t.Parallel()
	// The signals differ in all that a write depends on.
	arrange := func(r *rig, queue string) (ids []string) {
		for i, req := range slices.Repeat([]store.Request{{}, {Fingerprint: "f"}, {Fingerprint: "f", OncePerIncident: true, OccurredAt: time.Now()}}, 7) {
			req.Queue = queue
			if req.Fingerprint != "" {
				req.Fingerprint += fmt.Sprint(i)
			}
			switch i / 3 {
			case 0:
				ids = append(ids, r.inReview(req).ID)
			case 1, 2:
				c := r.spinning(req)
				r.finishStep(c, "a", "1")
				r.fail(c, store.Failure{RetryAfter: time.Hour})
				ids = append(ids, c.Signal.ID)
			case 3:
				ids = append(ids, r.spinning(req).Signal.ID)
			default:
				req.Delay = time.Hour
				ids = append(ids, r.submit(req).ID)
			}
		}
		return ids
	}
	// Of the fields that differ by chance, this keeps only that they are there.
	essence := func(stored bson.M) bson.M {
		for field, value := range stored {
			switch value := value.(type) {
			case bson.DateTime:
				stored[field] = time.Until(value.Time()).Round(time.Hour)
			case bson.A:
				stored[field] = len(value)
			default:
				if slices.Contains([]string{"_id", "queue", "lane", "token", "beat", "journal", "deduplication"}, field) {
					stored[field] = true
				}
			}
		}
		return stored
	}
	r, tap := unopened(t).tapped()
	batched, alone := arrange(r, "batched"), arrange(r, "alone")
	for _, d := range []store.Decision{
		{Action: store.ActionCancel}, {Action: store.ActionRetry}, {Action: store.ActionCancel}, {Action: store.ActionRetry, FromStart: true},
	} {
		d.Rerun, d.Filter.IDs = true, batched
		_, sent := r.actTapped(tap, d)
		assert.Equal(t, 1+1, len(named("update", sent)), "%s, and its notes", d.Action) // a failing Len would print them all
		for i, id := range alone {
			d.Filter.IDs = []string{id}
			r.act(d)
			assert.Equal(t, essence(r.stored(id)), essence(r.stored(batched[i])), "%s of signal %d", d.Action, i)
		}
	}
}

func TestABatchCountsOnlyItsOwnChanges(t *testing.T) {
	onEitherClient(t, func(t *testing.T, open opener, _ bool) {
		r := unopened(t).another()
		operator, tap := r.tappedOn(open)
		ids := r.submitN(30, plain)
		tap.before(func(command bson.Raw) bool {
			if !writesSignals(command) {
				return false
			}
			r.next()
			// A colleague of the same name cancels two in the same millisecond.
			var record store.ActionRecord
			require.NoError(t, command.Lookup("updates", "0", "u", "$push", "actions", "$each", "0").Unmarshal(&record))
			r.set(bson.M{"phase": store.Cancelled, "actions": bson.A{record}}, ids[28:]...)
			return true
		})
		report := operator.act(cancelEverything)
		assert.Equal(t, []int{28, 2, 0}, counts(report))
		assert.Equal(t, map[store.Phase]int{store.Pending: 27, store.Processing: 1}, report.Phases)
		assert.ElementsMatch(t, ids[:28], pluck(report.Counted, func(s store.Sighting) string { return s.ID }))
	})
}

func TestOperatorsAtOnceCountEachSignalOnce(t *testing.T) {
	onEitherClient(t, func(t *testing.T, open opener, _ bool) {
		n := testdb.Size(260, 600) // more than a batch
		r := unopened(t).another()
		r.submitN(n, fingerprinted)
		operator, _ := r.tappedOn(open)
		for i, d := range []store.Decision{cancelEverything, retryCancelled} {
			changed := together(3, func(int) int {
				report, err := operator.Act(t.Context(), d)
				assert.NoError(t, err)
				return report.Changed
			})
			assert.Equal(t, n, changed[0]+changed[1]+changed[2])
			assert.Equal(t, n, r.count(bson.M{"actions": bson.M{"$size": i + 1}}))
		}
	})
}

func TestABatchDoesNotRerunALaterSpin(t *testing.T) {
	t.Parallel()
	r := open(t)
	operator, tap := r.tapped()
	id := r.cancelled(20, plain)[7]
	tap.beforeWrite(func() {
		r.retry(id)
		r.release(r.ack(r.next()))
		r.cancel(id)
	})
	report := operator.act(retryCancelled)
	assert.Equal(t, []int{19, 1, 0}, counts(report))
	require.ErrorIs(t, report.Refusal, store.ErrChanged)
	assert.Equal(t, store.Cancelled, r.get(id).Phase)
}

func TestADamagedSignalDoesNotBreakUpABatch(t *testing.T) {
	t.Parallel()
	r, tap := unopened(t).tapped()
	r.set(bson.M{"actions": "damaged"}, r.submitN(30, plain)[15])
	report, sent := r.actTapped(tap, cancelEverything)
	assert.Equal(t, []int{30, 0, 0}, counts(report))
	assert.Len(t, named("update", sent), 2+1, "the last removes the notes")
}

func TestLargeSignalsStayOutOfABatch(t *testing.T) {
	t.Parallel()
	r, tap := unopened(t).tapped()
	huge := []byte(`"` + strings.Repeat("x", store.MaxPayloadBytes-2) + `"`)
	r.submitN(20, plain)
	r.submitN(10, func(int) store.Request { return store.Request{Payload: huge} })
	report, sent := r.actTapped(tap, cancelEverything)
	assert.Equal(t, []int{30, 0, 0}, counts(report))
	assert.Len(t, named("update", sent), 1+10+1, "the last removes the notes")
}

func TestABatchWhoseReplyWasLostIsCountedOnce(t *testing.T) {
	onEitherClient(t, func(t *testing.T, open opener, _ bool) {
		r := unopened(t).another()
		operator, link := r.unretried(open)
		r.submitN(30, plain)
		r.claimAll(store.ClaimRequest{Max: 30}) // a second request to stop would match too
		lost := link.DropReply(writesSignals)
		assert.Equal(t, []int{30, 0, 0}, counts(operator.act(cancelEverything)))
		requireLost(t, lost)
		assert.Equal(t, 30, r.count(bson.M{"cancelRequested": true, "actions": bson.M{"$size": 1}}))
	})
}

func TestABatchWhoseOutcomeCannotBeReadIsUnconfirmed(t *testing.T) {
	onEitherClient(t, func(t *testing.T, open opener, transactions bool) {
		r := unopened(t).another()
		operator, link := r.unretried(open, impatient)
		r.submitN(30, plain)
		last := writesSignals
		if transactions {
			last = proxy.Command("commitTransaction")
		}
		link.Set(proxy.Trap{Request: last, Reply: func([]byte) bool { return true }, Spring: func([]byte) bool { link.Cut(); return false }})
		defer link.Restore()
		report, err := operator.Act(t.Context(), cancelEverything)
		require.Error(t, err)
		assert.Equal(t, []int{0, 0, 30}, counts(report))
		assert.Equal(t, 30, r.count(bson.M{"phase": store.Cancelled}))
	})
}

// rollBackAtNextWrite undoes the cancels of ids, as an election does to what no majority had.
func (r *rig) rollBackAtNextWrite(link *testdb.Link, ids []string) {
	link.Set(proxy.Trap{Request: proxy.Command("update"), Spring: func([]byte) bool {
		r.set(bson.M{"phase": store.Pending, "actions": "$$REMOVE"}, ids...)
		return true
	}})
}

func TestABatchThatIsRolledBackIsMadeAgain(t *testing.T) {
	t.Parallel()
	r := open(t)
	operator, link := r.unretried(byClient)
	ids := r.submitN(30, plain)
	link.Set(proxy.Trap{Request: writesSignals, Reply: func([]byte) bool { return true }, Spring: func([]byte) bool {
		r.rollBackAtNextWrite(link, ids)
		return false
	}})
	assert.Equal(t, []int{30, 0, 0}, counts(operator.act(cancelEverything)))
	assert.Equal(t, 30, r.count(bson.M{"phase": store.Cancelled}))
}

func TestALateWriteThatIsRolledBackIsNotCounted(t *testing.T) {
	t.Parallel()
	r := open(t)
	operator, link := r.unretried(byClient)
	ids := r.submitN(1, plain)
	link.Set(proxy.Trap{Request: writesSignals, Reply: func([]byte) bool { return true }, Spring: func([]byte) bool {
		<-t.Context().Done()
		return false
	}})
	link.Set(proxy.Trap{Request: proxy.Command("killSessions"), Spring: func([]byte) bool {
		r.rollBackAtNextWrite(link, ids)
		return false
	}})
	report, err := operator.Act(t.Context(), cancelEverything)
	assert.Equal(t, store.Pending, r.get(ids[0]).Phase)
	assert.Equal(t, []int{0, 0, 1}, counts(report))
	require.Error(t, err)
}

// lateBatch holds the first write of an operator back, and lets the operator give up on it.
func (r *rig) lateBatch(givenUp func()) (operator *rig, link *testdb.Link, land func()) {
	operator, link = r.unretried(byClient)
	landing, land := context.WithCancel(r.t.Context())
	link.Set(proxy.Trap{Request: writesSignals, Spring: func([]byte) bool { <-landing.Done(); return true }})
	link.Set(proxy.Trap{Request: proxy.Command("killSessions"), Spring: func([]byte) bool { givenUp(); return false }})
	return operator, link, land
}

func TestABatchThatMayStillLandIsUnconfirmed(t *testing.T) {
	t.Parallel()
	r := open(t)
	r.submitN(100, plain)
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	operator, _, land := r.lateBatch(interrupt)
	report, err := operator.Act(ctx, cancelEverything)
	require.Error(t, err)
	assert.Equal(t, []int{0, 0, 100}, counts(report))
	land()
	r.until("it lands", func() bool { return r.count(bson.M{"phase": store.Cancelled}) == 100 })
}

func TestABatchThatLandsLateCountsAsAChange(t *testing.T) {
	t.Parallel()
	r := open(t)
	r.submitN(20, plain)
	operator, link, land := r.lateBatch(func() {})
	recordsAction := func(command []byte) bool { return writesSignals(command) && bytes.Contains(command, []byte("actions")) }
	link.Set(proxy.Trap{Request: recordsAction, Spring: func([]byte) bool { // the first signal's own write
		land()
		assert.Eventually(t, func() bool {
			n, _ := r.signals().CountDocuments(t.Context(), bson.M{"phase": store.Cancelled})
			return n == 20
		}, patience, tick)
		return true
	}})
	assert.Equal(t, []int{20, 0, 0}, counts(operator.act(cancelEverything)))
}

func TestABatchCancelsNoPredecessorBeforeItsSuccessor(t *testing.T) {
	onEitherClient(t, func(t *testing.T, open opener, _ bool) {
		const n = 20
		r := unopened(t).another()
		request := func(i int) store.Request { return store.Request{Fingerprint: fmt.Sprint("f", i), RunAgain: true} }
		var predecessors []string
		for i := range n {
			predecessors = append(predecessors, r.inReview(request(i)).ID)
		}
		unlock := r.keepLocked(r.submitN(n, request)[10])
		operator, link := r.unretried(open)
		link.Delay(10 * time.Millisecond)
		afterFirstPage := sync.OnceFunc(func() {
			assert.Equal(t, predecessors[10:11], r.listIDs(store.Filter{Review: true}))
			unlock()
		})
		report := operator.act(store.Decision{Action: store.ActionCancel, All: true, WithReviews: true, OnProgress: func(store.Summary) { afterFirstPage() }})
		assert.Equal(t, map[store.Phase]int{store.Waiting: n, store.Timeout: n}, report.Phases)
	})
}

func TestABatchWakesTheTargetsThatItFrees(t *testing.T) {
	t.Parallel()
	r := open(t)
	onTarget := func(i int) store.Request { return store.Request{Target: fmt.Sprint("t", i)} }
	first, waiters := r.submitN(20, onTarget), r.submitN(20, onTarget)
	r.set(bson.M{"parked": true}, waiters...)
	r.act(store.Decision{Action: store.ActionCancel, Filter: store.Filter{IDs: first}})
	assert.ElementsMatch(t, waiters, idsOf(r.claimAll(store.ClaimRequest{Max: 20})))
}
