package store

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/defaults"
	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/store/internal/db"
	"github.com/signal-spindle/spindle/store/internal/dispatch"
)

// A Claim is the sole right to spin one signal. It comes from [Store.Claim], and
// lasts until it is completed, failed, released or reclaimed.
type Claim struct {
	// Signal is as it stood when it was claimed.
	Signal Signal
	// Token proves the claim, together with the signal's id. Keep it out of logs.
	Token string
	// SentAt is the local time at which the claim's write was sent. Count
	// [Timing.GiveUpAfter] from here, until a heartbeat is confirmed.
	SentAt time.Time

	at db.Address
	// fence is the signal's, safe from a caller who replaces Signal.
	fence int64
	// found says that Signal is from a read, which may yet be rolled back, and not from the claim's own write.
	found bool
	// bytes is about the size of the signal's document.
	bytes int
	// peers is how many were claimed together, and so are likely to complete together.
	peers int
	// reread is the signal as it was last read, if a submission has given it repeat rules or a dependent since the claim.
	reread atomic.Pointer[Signal]
	// counted is set once the claim's ending is in the reclaim rate.
	counted atomic.Bool

	remarks   remarks
	followUps followUps
	notesMu   sync.Mutex
	// notes is nil while they are not known.
	notes *notes
}

func (d *document) claim(sentAt time.Time) *Claim {
	return &Claim{Signal: d.Signal, Token: d.Token, SentAt: sentAt, at: d.address(), fence: d.Fence, bytes: d.size(), notes: d.notes()}
}

func (c *Claim) size() int { return c.bytes }

// known returns the signal with all the repeat rules that it is known to have.
func (c *Claim) known() *Signal { return cmp.Or(c.reread.Load(), &c.Signal) }

// underToken matches a signal for as long as the claim with this token is valid.
func underToken(token string) bson.M { return bson.M{"token": token, "phase": Processing} }

// isUnder reports whether c is the valid claim on d.
func (d *document) isUnder(c *Claim) bool { return d.Token == c.Token && d.Phase == Processing }

// A ClaimRequest asks for signals to spin.
type ClaimRequest struct {
	// Queue is required.
	Queue string
	// Worker names the claimant, in up to 512 bytes.
	Worker string
	// Max is how many spins the worker can begin at once. The default is 1.
	Max int
	// MaxBytes is how much payload it can take at once, though the first signal always
	// fits. The default, and the most that one call returns, is 8 MiB.
	MaxBytes int
	// Batch is the most signals that one write may claim: 256 by default, 1,000 at
	// most. With 1, every claim is a findOneAndUpdate.
	Batch int
	// Acknowledge makes the claim its own acknowledgement, except for an at-most-once
	// signal, a last attempt, or a signal that can expire: check [Signal.Acknowledged].
	Acknowledge bool
	// Timing is what the worker will keep to.
	Timing Timing
}

const (
	maxBatch = 1000
	// claimRounds bounds the work of one call when other processes win every race.
	claimRounds = 8
)

// Validate returns an [*InvalidError] if [Store.Claim] would refuse r.
func (r ClaimRequest) Validate() error {
	switch {
	case r.Max < 0:
		return invalid("max", "must be 1 or more, not %d", r.Max)
	case r.MaxBytes < 0:
		return invalid("MaxBytes", "must not be negative, as %d is", r.MaxBytes)
	case r.Batch < 0 || r.Batch > maxBatch:
		return invalid("Batch", "must be from 1 to %d, not %d", maxBatch, r.Batch)
	}
	return cmp.Or(checkQueue(r.Queue), checkRequiredName("worker", r.Worker), r.Timing.Validate())
}

func (r ClaimRequest) withDefaults() ClaimRequest {
	r.Batch = cmp.Or(r.Batch, defaults.ClaimBatch)
	r.Max = min(cmp.Or(r.Max, 1), max(r.Batch, defaults.ClaimBatch))
	if r.Batch >= defaults.MinBatch {
		r.Max = min(r.Max, r.Batch)
	}
	r.MaxBytes = min(cmp.Or(r.MaxBytes, db.MaxBytes), db.MaxBytes)
	r.Timing = r.Timing.WithDefaults()
	return r
}

// Claim takes up to req.Max due signals, highest priority first and then earliest
// runAt. It may return fewer while more are due; when it returns none, call
// [Store.WaitForWork]. It goes round signals that an open transaction has locked, and those
// that the worker must not have yet: see [Suspicion]. It keeps to the queue's [Limits].
//
// A write in flight is seen through even if ctx ends, so use or release whatever
// is returned. If a write's outcome is unknown, the store releases what it took.
func (s *Store) Claim(ctx context.Context, req ClaimRequest) ([]*Claim, error) {
	return s.ClaimWithin(ctx, req, nil)
}

// A Room limits the kinds that a worker claims. Its methods must not block.
type Room interface {
	// Full lists the kinds of which no more may be claimed.
	Full() []string
	// Take reserves room for one signal, or reports that there is none. The claim may still lose its race.
	Take(kind string) bool
}

// ClaimWithin is [Store.Claim], but takes only signals that it has reserved room for, unless room is
// nil. The database reads past each waiting signal of a kind that is full, so give a long backlog its own queue.
func (s *Store) ClaimWithin(ctx context.Context, req ClaimRequest, room Room) ([]*Claim, error) {
	if err := req.Validate(); err != nil {
		return nil, err
	}
	req = req.withDefaults()
	var suspects suspects
	for round := range claimRounds {
		if suspects.met && !suspects.known {
			var leave func()
			suspects, leave = s.learnSuspects(ctx, req.Worker)
			defer leave()
		}
		trying := suspects // what a round that wins nothing has admitted is not held
		want := dispatch.Demand{Max: req.Max, Bytes: req.MaxBytes, Room: room, Only: suspects.admissible(), Admit: trying.admit}
		claims, offered, err := s.claimOnce(ctx, req, want, round)
		suspects.met = trying.met
		switch {
		case !offered:
			return nil, wrap("look for signals", s.explainMissingIndex(ctx, err))
		case len(claims) > 0:
			s.afterTransition(ctx, claiming, seq.Map(claims, func(c *Claim) subject { return subject{Signal: &c.Signal} })...)
			for _, c := range claims {
				c.peers = len(claims)
			}
			return claims, nil // if err matters, the next call will meet it again
		case err != nil:
			return nil, wrap("claim", err)
		}
	}
	s.dispatch.Notify(req.Queue)
	return nil, nil
}

// claimOnce is one round of a claim. It reports false if there was nothing to try for.
func (s *Store) claimOnce(ctx context.Context, req ClaimRequest, want dispatch.Demand, round int) (claims []*Claim, offered bool, err error) {
	if s.limited.find(req.Queue) != nil {
		return s.claimLimited(ctx, req, want, round)
	}
	var claimErr error
	offered, err = s.dispatch.Offer(ctx, req.Queue, want, func(selection *dispatch.Selection) int {
		// A transaction loses its whole batch over one signal, so later rounds claim one by one.
		r := claimRound{Store: s, req: req, Selection: selection, oneByOne: round >= claimRounds/2}
		claims, claimErr = r.claim(context.WithoutCancel(ctx))
		return len(claims)
	})
	if errors.Is(err, errLimited) {
		return s.claimLimited(ctx, req, want, round)
	}
	return claims, offered, cmp.Or(err, claimErr)
}
