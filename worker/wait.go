package worker

import "context"

// wait returns when queue may have work for the pool, or ctx ends. The end of
// moreRoom means that a kind which was passed over can be claimed again.
func (p *Pool) wait(ctx, moreRoom context.Context, queue string) {
	for !p.waitForWork(ctx, moreRoom, queue) && ctx.Err() == nil {
		// Every queue's claimer hears of the room at once, so several ask together whether it is of use to them.
		moreRoom = p.kinds.moreRoom()
		if len(p.cfg.Queues) == 1 || p.store.MayHaveWork(ctx, queue) {
			return
		}
	}
}

// waitForWork reports false if either context ends first.
func (p *Pool) waitForWork(ctx, moreRoom context.Context, queue string) bool {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(moreRoom, cancel)()
	return p.store.WaitForWork(ctx, queue, p.cfg.PollEvery)
}
