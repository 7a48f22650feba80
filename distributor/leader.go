package distributor

import (
	"context"
	"errors"
	"time"

	"github.com/signal-spindle/spindle/internal/pace"
	"github.com/signal-spindle/spindle/store"
)

// leaseName is the lock that the leader holds.
const leaseName = "spindle/distributor"

// A candidate is a distributor's part in the elections.
type candidate struct {
	*Distributor
	// onElection wakes the loops that have work for a new leader.
	onElection []chan<- struct{}

	lease     *store.Lock
	leaseEnds time.Time
	// abstainUntil leaves the lease to a standby, after giving way.
	abstainUntil time.Time
}

func (c *candidate) keepCampaigning(ctx context.Context) {
	trouble := pace.Trouble{Log: c.log, Doing: "hold an election"}
	for more := true; more; more = pace.Sleep(ctx, c.cfg.campaignEvery()) {
		err := c.campaign(ctx)
		if ctx.Err() != nil {
			return
		}
		trouble.Report(err)
		if err != nil {
			c.grace.outage()
		}
	}
}

// campaign renews the lease, gives it up, or tries to take it. It returns an error
// only if the database did not answer.
func (c *candidate) campaign(ctx context.Context) error {
	if c.lease != nil && c.stall.mustGiveWay() {
		c.giveWay(ctx)
	}
	sentAt := time.Now()
	if c.lease != nil {
		err := c.lease.Renew(ctx)
		if err == nil {
			c.leaseEnds = sentAt.Add(c.cfg.LeaderLease)
			return nil
		}
		lost := errors.Is(err, store.ErrLockLost)
		if lost || time.Now().After(c.leaseEnds) {
			c.log.Warn().Msg("no longer the leader")
			c.stepDown(ctx)
		}
		if !lost {
			return err
		}
	}
	if sentAt.Before(c.abstainUntil) {
		return nil
	}

	lease, err := c.store.TryLock(ctx, leaseName, c.cfg.LeaderLease)
	if errors.Is(err, store.ErrLockHeld) {
		return nil
	}
	if err != nil {
		return err
	}
	c.lease, c.leaseEnds = lease, sentAt.Add(c.cfg.LeaderLease)
	c.stall.elected()
	c.report.lead()
	c.log.Info().Int64("term", lease.Fence).Msg("became the leader")
	for _, loop := range c.onElection {
		select {
		case loop <- struct{}{}:
		default:
		}
	}
	return nil
}

// giveWay leaves the lease free for long enough that a standby tries for it. If none does, it is taken again.
func (c *candidate) giveWay(ctx context.Context) {
	c.log.Warn().Msg("unable to reclaim for too long: giving way to another distributor, if there is one")
	freeAt := c.stepDown(ctx)
	c.abstainUntil = freeAt.Add(max(3*c.cfg.campaignEvery(), time.Second))
}

// stepDown returns when the lease will be free.
func (c *candidate) stepDown(ctx context.Context) (freeAt time.Time) {
	lease := c.lease
	if lease == nil {
		return time.Now()
	}
	c.lease = nil
	c.report.resign()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	if err := lease.Release(ctx); err != nil && !errors.Is(err, store.ErrLockLost) {
		return c.leaseEnds
	}
	return time.Now()
}
