package worker

import "context"

// wait returns when queue may have work for the pool, or either context ends.
func (p *Pool) wait(ctx, moreRoom context.Context, queue string) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(moreRoom, cancel)()
	p.store.Wait(ctx, queue, p.cfg.PollEvery)
}
