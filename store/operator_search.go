package store

import (
	"bytes"
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/oklog/ulid/v2"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/defaults"
	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// A Scan says how far a search for text has got.
type Scan struct {
	// Examined counts the signals that were looked at for this page.
	Examined int `json:"examined"`
	// Reached is when the oldest of them was created. Nothing newer is left to look at.
	Reached time.Time `json:"reached,omitzero"`
}

func (l *listing) scanSince(examined int) *Scan {
	scan := &Scan{Examined: l.examined - examined}
	if isULID(l.reached) {
		scan.Reached = ulid.MustParse(l.reached.StringValue()).Timestamp().UTC()
	}
	return scan
}

// sift is next for a plan with a sieve. It reads the signals of its scans by id, so that
// no read is long, and returns what it has after [defaults.ScanFor].
func (l *listing) sift(ctx context.Context, limit int) (page []*document, more bool, err error) {
	room := db.MaxBytes
	for stopAt := time.Now().Add(defaults.ScanFor); ; {
		if err := l.merge(ctx, maxPageSize); err != nil || len(l.merged) == 0 {
			return page, false, err
		}
		if len(page) == limit || room <= 0 || !l.reached.IsZero() && time.Now().After(stopAt) {
			return page, true, nil
		}
		raws, cut, err := l.store.db.ReadPage(ctx, schema.ByID, undeleted(expr.Merge(l.query, bson.M{"_id": expr.In(l.merged)})), forListing().SetSort(newestFirst))
		if err != nil {
			return nil, false, err
		}
		for i, raw := range raws {
			if !l.sieve.passes(raw) {
				continue
			}
			page, room = append(page, decode(raw)), room-len(raw)
			if len(page) == limit || room <= 0 {
				raws, cut = raws[:i+1], true
				break
			}
		}
		n := len(l.merged)
		if cut {
			n = 1 + slices.IndexFunc(l.merged, raws[len(raws)-1].Lookup("_id").Equal)
		}
		l.reached, l.examined, l.merged = l.merged[n-1], l.examined+n, l.merged[n:]
	}
}

// A sieve has a filter's texts, in lower case. The store looks for them itself, because to the server a payload is only bytes.
type sieve struct{ payload, lastError, anywhere needle }

func sieveOf(f Filter) *sieve {
	if !f.Scans() {
		return nil
	}
	lower := func(text string) needle { return bytes.ToLower([]byte(text)) }
	return &sieve{lower(f.Payload), lower(f.LastError), lower(f.Text)}
}

// passes takes a signal undecoded, since most do not.
func (s *sieve) passes(raw bson.Raw) bool {
	return (len(s.lastError) == 0 || s.lastError.inLastError(raw)) &&
		(len(s.payload) == 0 || s.payload.inPayload(raw)) &&
		(len(s.anywhere) == 0 || s.anywhere.inNames(raw) || s.anywhere.inLastError(raw) || s.anywhere.inPayload(raw))
}

// A needle is text to look for, in lower case.
type needle []byte

func (n needle) in(text []byte) bool { return bytes.Contains(bytes.ToLower(text), n) }

func (n needle) inField(of bson.Raw, field string) bool { return n.in([]byte(db.StringAt(of, field))) }

func (n needle) inNames(raw bson.Raw) bool {
	return slices.ContainsFunc([]string{"kind", "target", "fingerprint", "group", "idempotencyKey"}, func(field string) bool { return n.inField(raw, field) }) ||
		slices.ContainsFunc(documentsAt(raw, "labels"), func(pair bson.Raw) bool { return n.inField(pair, "value") })
}

func (n needle) inLastError(raw bson.Raw) bool {
	history := documentsAt(raw, "history")
	return len(history) > 0 && n.inField(history[len(history)-1], "error")
}

// inPayload also finds "Müller" where a sender has written "M\u00fcller".
func (n needle) inPayload(raw bson.Raw) bool {
	_, payload, _ := raw.Lookup("payload").BinaryOK()
	if found := n.in(payload); found || !bytes.ContainsRune(payload, '\\') {
		return found
	}
	tokens := json.NewDecoder(bytes.NewReader(payload))
	tokens.UseNumber() // or a number too large for a float would end the search
	for token, err := tokens.Token(); err == nil; token, err = tokens.Token() {
		if text, isString := token.(string); isString && n.in([]byte(text)) {
			return true
		}
	}
	return false
}

// documentsAt returns the entries of a list, but for any that is damaged.
func documentsAt(raw bson.Raw, field string) (entries []bson.Raw) {
	list, _ := raw.Lookup(field).ArrayOK()
	values, _ := list.Values()
	for _, value := range values {
		if entry, sound := value.DocumentOK(); sound {
			entries = append(entries, entry)
		}
	}
	return entries
}
