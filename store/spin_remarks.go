package store

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"
	"sync/atomic"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/signal-spindle/spindle/internal/seq"
)

// The limits of what a spin leaves on its signal.
const (
	MaxOutputBytes = 256 << 10
	MaxLogBytes    = 16 << 10
)

// remarks are what a spin says about itself. Setting one costs no write: it goes with
// the claim's ending. Each is nil until it is set.
type remarks struct {
	output atomic.Pointer[output]
	log    atomic.Pointer[string]
	// followUpsDropped is why those were refused.
	followUpsDropped atomic.Pointer[string]
	// savedProgress is the same pointer as progress once that is stored.
	progress, savedProgress atomic.Pointer[Progress]
}

// An output is JSON, or why that was dropped.
type output struct {
	json    json.RawMessage
	dropped string
}

// SetOutput gives the signal an output, which [Store.Complete] stores in the same write. One
// that is not JSON, or is over 256 KiB, must not undo the success: it is dropped, and the
// cause is returned, and stored as [Signal.OutputDropped].
func (c *Claim) SetOutput(text json.RawMessage) (dropped string) {
	if err := checkJSON("the output", text, MaxOutputBytes); err != nil {
		c.DropOutput(err.Error())
		return err.Error()
	}
	c.remarks.output.Store(&output{json: slices.Clone(text)})
	return ""
}

// DropOutput is [Claim.SetOutput] for an output that could not even be brought this far.
func (c *Claim) DropOutput(why string) {
	c.remarks.output.Store(&output{dropped: clipTo(cmp.Or(why, "it was dropped"), maxNameBytes)})
}

// SetLog keeps the last 16 KiB of text, to be stored with any ending that the worker gives the claim.
func (c *Claim) SetLog(text string) {
	tail := func(text string) string { return text[max(0, len(text)-MaxLogBytes):] }
	text = strings.ToValidUTF8(tail(strings.ToValidUTF8(tail(text), "\uFFFD")), "")
	c.remarks.log.Store(&text)
}

// SetProgress notes how far the spin has got. The latest is stored by
// [Store.SaveProgress], or else with the claim's ending.
func (c *Claim) SetProgress(p Progress) error {
	if p.Done < 0 || p.Total < 0 {
		return invalid("progress", "must not be negative, as %d of %d is", p.Done, p.Total)
	}
	p.Note = clipTo(p.Note, maxNameBytes)
	c.remarks.progress.Store(&p)
	return nil
}

// SaveProgress stores, usually with one command, the progress that has been set on any of claims
// since it was last stored. A former owner's changes nothing, and is no error.
func (s *Store) SaveProgress(ctx context.Context, claims ...*Claim) error {
	changed := slices.DeleteFunc(slices.Clone(claims), func(c *Claim) bool { return c.remarks.unsavedProgress() == nil })
	return wrap("save progress", s.isolating(ctx, changed, s.writeProgress))
}

func (s *Store) writeProgress(ctx context.Context, claims []*Claim) error {
	var statements []mongo.WriteModel
	saving := seq.Map(claims, func(c *Claim) *Progress { return c.remarks.progress.Load() })
	for i, c := range claims {
		statements = append(statements, underClaims(s.db.Updates, []*Claim{c}, nil, bson.M{"$set": bson.M{"progress": saving[i]}})...)
	}
	if _, err := s.db.WriteAll(ctx, statements); err != nil {
		return err
	}
	for i, c := range claims {
		c.remarks.savedProgress.Store(saving[i])
	}
	return nil
}

func (r *remarks) unsavedProgress() *Progress {
	if p := r.progress.Load(); p != r.savedProgress.Load() {
		return p
	}
	return nil
}

// fields returns what to set with an ending in phase, or nil if there is nothing.
func (r *remarks) fields(phase Phase) bson.M {
	out, log, progress := r.output.Load(), r.log.Load(), r.progress.Load()
	dropped := r.followUpsDropped.Load()
	if out == nil && log == nil && progress == nil && dropped == nil {
		return nil
	}
	fields := bson.M{}
	if dropped != nil && phase == Completed {
		fields["followUpsDropped"] = *dropped
	}
	if log != nil {
		fields["log"] = *log
	}
	if progress != nil {
		fields["progress"] = progress
	}
	switch {
	case out == nil || phase != Completed:
	case out.dropped != "":
		fields["outputDropped"] = out.dropped
	default:
		fields["output"] = []byte(out.json)
	}
	return fields
}

// copyTo is fields for a signal in memory, which has just entered its phase.
func (r *remarks) copyTo(signal *Signal) {
	signal.Log, signal.Progress = *cmp.Or(r.log.Load(), &signal.Log), *cmp.Or(r.progress.Load(), &signal.Progress)
	if out := r.output.Load(); out != nil && signal.Phase == Completed {
		signal.Output, signal.OutputDropped = out.json, out.dropped
	}
}

func (r *remarks) logBytes() int {
	if log := r.log.Load(); log != nil {
		return len(*log)
	}
	return 0
}

// bulky reports whether a thousand like r would be too much for one transaction.
func (r *remarks) bulky() bool {
	const most = 4 << 10
	out := r.output.Load()
	return out != nil && len(out.json) > most || r.logBytes() > most
}
