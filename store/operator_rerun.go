package store

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
)

// Reruns describes the signals that an action would run again, and that may already have
// had their effect: they are at most once, or a once step of theirs would begin again.
type Reruns struct {
	// Count is how many there are.
	Count int
	// AtMostOnce counts those of them that are at most once. The rest are there for a once step.
	AtMostOnce int
	// Others counts the rest that the action applies to, which need no consent.
	Others int
	// First has the newest ten, without their payloads.
	First []Signal
	// Consent stands for exactly these signals at exactly their fences. Give it as
	// [Decision.Consent] once the operator has agreed.
	Consent string
}

const rerunsListed = 10

// A rerunList builds a Reruns from signals in any order.
type rerunList struct {
	Reruns
	digest [sha256.Size]byte
}

func (l *rerunList) add(signal *Signal, needsConsent bool) {
	if !needsConsent {
		l.Others++
		return
	}
	l.Count++
	if signal.AtMostOnce {
		l.AtMostOnce++
	}
	listed := *signal
	listed.Payload = nil
	at, _ := slices.BinarySearchFunc(l.First, listed.ID, func(s Signal, id string) int { return strings.Compare(id, s.ID) })
	l.First = slices.Insert(l.First, at, listed)
	l.First = l.First[:min(len(l.First), rerunsListed)]

	hash := sha256.Sum256(fmt.Appendf(nil, "%q %d", signal.ID, signal.Fence))
	subtle.XORBytes(l.digest[:], l.digest[:], hash[:])
}

func (l *rerunList) result() Reruns {
	l.Consent = hex.EncodeToString(l.digest[:16])
	return l.Reruns
}

// survey reads the selection before anything changes, to hold it to Limit and Consent.
func (x *execution) survey(ctx context.Context) error {
	if x.Limit == 0 && x.Consent == "" {
		return nil
	}
	var reruns rerunList
	selected, fences := 0, map[string]int64{}
	err := x.eachPage(ctx, func(page []*document) error {
		selected += len(page)
		if x.Limit > 0 && selected > x.Limit {
			return ErrTooMany
		}
		for _, d := range page {
			if _, refused := x.eligible(d); refused == nil && x.op.reruns && x.needsConsent(d) {
				reruns.add(&d.Signal, true)
				fences[d.ID] = d.Fence
			}
		}
		return nil
	})
	switch {
	case err != nil || x.Consent == "":
		return err
	case x.Consent != reruns.result().Consent:
		return fmt.Errorf("the set of at-most-once signals: %w", ErrChanged)
	}
	x.consented = fences
	return nil
}

// needsConsent reports whether another spin of d could repeat what must not happen twice.
func (x *execution) needsConsent(d *document) bool {
	inDoubt := slices.ContainsFunc(d.StepsBegun, func(name string) bool { return !slices.Contains(x.StepsDone, name) })
	return d.AtMostOnce || inDoubt || x.FromStart && d.Journal.HasOnce
}

// mayRerun returns a refusal unless d may spin again. It may need
// consent, and of several signals with one fingerprint only the first to ask may.
func (x *execution) mayRerun(d *document) error {
	fence, consented := x.consented[d.ID]
	allowed := !x.needsConsent(d) || x.Rerun || consented && fence == d.Fence
	switch {
	case !allowed && d.AtMostOnce:
		return refusalOf(ErrNoConsent)
	case !allowed:
		return &refusal{ErrNoConsent, "a once step of it would begin again, and you did not ask for that"}
	case !d.needsFingerprint():
		return nil
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	if first, taken := x.revived[d.identity()]; taken && first != d.ID {
		return refusalOf(ErrActiveTwin)
	}
	x.revived[d.identity()] = d.ID
	return nil
}
