package send

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/text/encoding/unicode"

	"github.com/signal-spindle/spindle/internal/testdb/proxy"
	"github.com/signal-spindle/spindle/store"
)

// absent is an id that no signal has.
const absent = "01JD3Z8Q4N5X6Y7Z8A9BCDEFGH"

// A run is what a user sees of one send.
type run struct {
	err     error
	results []Result
	stderr  string
}

// sendFrom sends r as a file of this size, or as a pipe if that is 0.
func sendFrom(t *testing.T, st *store.Store, r io.Reader, size int, defaults store.Request) (got run) {
	var stdout, stderr strings.Builder
	session := Session{Store: st, Stdout: &stdout, Stderr: &stderr, JSON: true}
	got.err = session.SendAll(t.Context(), r, int64(size), defaults)
	got.stderr = stderr.String()
	for line := range strings.Lines(stdout.String()) {
		var result Result
		require.NoError(t, json.Unmarshal([]byte(line), &result))
		got.results = append(got.results, result)
	}
	return got
}

func sendFile(t *testing.T, st *store.Store, text string) run {
	return sendFrom(t, st, strings.NewReader(text), len(text), store.Request{})
}

func (r run) count(status Status) (n int) {
	for _, result := range r.results {
		if result.Status == status {
			n++
		}
	}
	return n
}

func signalsIn(t *testing.T, st *store.Store) (n int) {
	for _, err := range st.All(t.Context(), store.Filter{}) {
		require.NoError(t, err)
		n++
	}
	return n
}

func TestAFileWithRefsIsStoredWhole(t *testing.T) {
	st := open(t)
	file := strings.Repeat("{}\n", batchRecords) + `{"ref":"a"}` + strings.Repeat("{}\n", batchRecords) + `{"after":["a"]}`
	got := sendFile(t, st, file)
	require.NoError(t, got.err)
	assert.Empty(t, got.stderr)
	require.Equal(t, 2*batchRecords+2, got.count(Created))
	for input, err := range st.Inputs(t.Context(), got.results[len(got.results)-1].ID) {
		require.NoError(t, err)
		assert.Equal(t, got.results[batchRecords].ID, input.ID)
		return
	}
	t.Fatal("the last signal has no dependency")
}

func TestOneFaultInAFileWithRefsStoresNothing(t *testing.T) {
	st := open(t)
	_, err := st.Submit(t.Context(), store.Request{IdempotencyKey: "taken", Fingerprint: "held"})
	require.NoError(t, err)
	// The first ref comes after a whole batch, and past the first block that is skimmed.
	plain := strings.Repeat(`{"payload":"`+strings.Repeat("x", 1100)+"\"}\n", batchRecords+1)
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(plain + "{\"ref\":\"a\"}\n{\"priority\":101}")
	require.NoError(t, err)

	for name, c := range map[string]struct{ file, want string }{
		"an invalid record": {plain + "{\"ref\":\"a\"}\n{\"priority\":101}", "refused line 1003: priority must"},
		"an earlier one":    {"{\"priority\":101}\n" + plain + `{"REF":"a"}`, "refused line 1: priority must"},
		"the only ref's":    {plain + `{"r\u0065f":"a","priority":101}`, "refused line 1002: priority must"},
		"a broken ref":      {plain + "{\"ref\":\"a\"}}\n{\"after\":[\"a\"]}", "refused line 1002: "},
		"UTF-16":            {utf16, "refused line 1003: priority must"},
		"an unknown ref":    {plain + "{\"ref\":\"a\"}\n{\"after\":[\"b\"]}", `refused line 1003: after `},
		"an unknown id":     {plain + `{"ref":"a","after":["` + absent + `"]}`, `refused line 1002: after `},
		"a ref twice":       {plain + "{\"ref\":\"a\"}\n{\"ref\":\"a\"}", `refused line 1003: ref "a"`},
		"a reused key":      {plain + `{"ref":"a","idempotencyKey":"taken","kind":"other"}`, "refused line 1002: the idempotency key"},
		"an active twin":    {plain + "{\"ref\":\"a\"}\n{\"after\":[\"a\"],\"fingerprint\":\"held\"}", "refused line 1003: another signal holds"},
		"a cut array":       {plain + `[{"ref":"a"}, {"after"`, "line 1002: cannot tell where"},
		"too many":          {strings.Repeat("{}\n", 2*store.MaxWholeRequests) + `{"ref":"a"}`, "more than 25000 signals"},
	} {
		got := sendFile(t, st, c.file)
		require.ErrorIs(t, got.err, errNotWhole, name)
		assert.Contains(t, got.stderr+got.err.Error(), c.want, name)
		assert.LessOrEqual(t, strings.Count(got.stderr, "\n"), 1, "%s: only the fault is told", name)
		assert.Greater(t, got.count(Refused), batchRecords, name)
		assert.Equal(t, len(got.results), got.count(Refused)+got.count(Unread), name)
		require.Equal(t, 1, signalsIn(t, st), name)
	}
}

func TestARefInAPayloadLeavesAFileStreamed(t *testing.T) {
	got := sendFile(t, open(t), "{\"payload\":{\"ref\":\"main\",\"after\":[\"a\"]},\"ref\":null}\n{\"ref\":\"\",\"priority\":101}\nbroken")
	assert.Equal(t, 1, got.count(Created))
	assert.Equal(t, 2, got.count(Refused))
}

func TestAPipeIsWholeFromItsFirstRef(t *testing.T) {
	plain := strings.Repeat("{}\n", batchRecords)
	const chain = "{\"ref\":\"a\"}\n{\"after\":[\"a\"]}\n"
	for name, c := range map[string]struct {
		input  string
		stored int
	}{
		"sound":                 {plain + chain, batchRecords + 2},
		"a fault after the ref": {plain + chain + plain + `{"priority":101}`, batchRecords},
		"a fault before it":     {"{\"priority\":101}\n" + plain[3:] + chain, batchRecords - 1},
	} {
		st := open(t)
		// The rest is held back until the first batch is stored, so that none of that is left to go with it.
		head, rest, _ := strings.Cut(c.input, `{"ref"`)
		gate := readerFunc(func([]byte) (int, error) {
			assert.Eventually(t, func() bool { return signalsIn(t, st) == min(c.stored, batchRecords) }, ResendFor, linger)
			return 0, io.EOF
		})
		got := sendFrom(t, st, io.MultiReader(strings.NewReader(head), gate, strings.NewReader(`{"ref"`+rest)), 0, store.Request{})
		assert.Equal(t, name != "sound", got.err != nil, name)
		assert.Contains(t, got.stderr, "What came before line 1001 was sent before the first ref was read", name)
		assert.Equal(t, c.stored, got.count(Created), name)
		assert.Equal(t, c.stored, signalsIn(t, st), name)
	}
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func TestAnOpenPipeWithRefsStoresNothingUntilItEnds(t *testing.T) {
	st := open(t)
	for records, want := range map[string]string{
		"{\"ref\":\"a\"}\n":                     "context canceled",
		"{\"ref\":\"a\"}\n{\"priority\":101}\n": "line 2 was refused", // so there is nothing to wait for
	} {
		ctx, interrupt := context.WithCancel(t.Context())
		defer interrupt()
		r, w := io.Pipe()
		defer w.Close()
		go func() { _, _ = io.WriteString(w, records) }()
		session := Session{Store: st, Stdout: io.Discard, Endless: func() bool { return true }}
		session.Stderr = writerFunc(func(p []byte) (int, error) {
			if strings.Contains(string(p), "nothing more is stored until it ends") {
				interrupt()
			}
			return len(p), nil
		})
		assert.ErrorContains(t, session.SendAll(ctx, r, 0, store.Request{}), want)
		assert.Zero(t, signalsIn(t, st))
	}
}

func TestALostReplyStoresAFileWithRefsOnce(t *testing.T) {
	// The store repeats a commit by itself, so only the loss of an earlier reply comes to a resend.
	for command, resends := range map[string]int{"insert": 1, "commitTransaction": 0} {
		t.Run(command, func(t *testing.T) {
			t.Parallel()
			l, told, lost := link(t), 0, atomic.Bool{}
			l.Set(proxy.Trap{
				Request: func(sent []byte) bool { return bson.Raw(sent).Index(0).Key() == command },
				Reply:   func([]byte) bool { return true },
				Spring: func([]byte) bool {
					lost.Store(true)
					l.Cut()
					if resends == 0 {
						l.Restore()
					}
					return false
				},
			})
			l.Stderr = onResend(func() {
				told++
				l.Restore()
			})
			const file = `{"ref":"a","fingerprint":"f"} {"ref":"b","fingerprint":"f"} {"after":["a","b"]}`
			require.NoError(t, l.SendAll(t.Context(), strings.NewReader(file), int64(len(file)), store.Request{}))
			assert.True(t, lost.Load())
			assert.Equal(t, resends, told)
			assert.Equal(t, "Stored 3 of 3 records read: 2 new signals, 1 duplicate.\n", l.stdout.String())
			assert.Equal(t, []int64{1, 2}, l.occurrences(t))
		})
	}
}

func TestWithoutRefsAnUnknownIDIsRefusedAlone(t *testing.T) {
	st := open(t)
	parent, err := st.Submit(t.Context(), store.Request{})
	require.NoError(t, err)
	known, unknown := fmt.Sprintf("{\"after\":[%q]}\n", parent.ID), fmt.Sprintf("{\"after\":[%q]}\n", absent)

	got := sendFile(t, st, known+"{}\n"+unknown+known+unknown)
	require.Error(t, got.err)
	assert.Equal(t, 3, got.count(Created))
	assert.Regexp(t, `^refused line 3: after .*\nrefused line 5: after .*\n$`, got.stderr)

	got = sendFrom(t, st, strings.NewReader("{}\n{}"), 0, store.Request{After: []string{parent.ID, absent}})
	assert.ErrorContains(t, got.err, `--after names "`+absent)
	assert.Equal(t, 4, signalsIn(t, st))
}
