package dispatch

import (
	"context"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/store/internal/db"
)

// A page is what a pick has read, in claim order.
type page struct {
	// first identifies the first signal, and is "" if there was none.
	first string
	// all leaves out those that are reserved or must not be claimed.
	all []Candidate
	// free has the first of all that have their target to themselves, up to as many as are wanted.
	free []Candidate
	// waiters has those that were passed over on the way, because their target is taken.
	waiters []Candidate
	// full says that more may follow.
	full bool
}

func (read page) isEmpty() bool { return read.first == "" }

// outlasts reports whether something was picked, and more may be left.
func (read page) outlasts(picked []Candidate) bool {
	return len(picked) > 0 && (read.full || len(picked) < len(read.all))
}

// A pick reads up to this many signals for each that it wants, and mostRead in all, to get past
// short lines. That is far cheaper than parking each waiter and waking it again.
const readPerWanted, mostRead = 32, 4096

// readEnough reads a page of as many as are wanted, and a longer one if waiters fill too much of that.
func (p *pick) readEnough(ctx context.Context, filter bson.M, skip int) (page, error) {
	read, err := p.readPage(ctx, filter, skip, p.want.Max)
	if err != nil || !read.full || len(read.waiters) == 0 || len(read.free) >= p.want.Max {
		return read, err
	}
	return p.readPage(ctx, filter, skip, min(readPerWanted*p.want.Max, mostRead))
}

// readPage reads n signals that filter matches and that are not reserved, after the first skip.
func (p *pick) readPage(ctx context.Context, filter bson.M, skip, n int) (read page, err error) {
	limit := n + len(p.reserved)
	raws, err := p.db.ReadAll(ctx, schema.Ready, filter,
		options.Find().SetProjection(candidateFields).SetSort(ClaimOrder).SetSkip(int64(skip)).SetLimit(int64(limit)))
	read.full = len(raws) == limit
	raws = slices.DeleteFunc(raws, func(raw bson.Raw) bool { return p.isReserved(db.StringAt(raw, "_id")) })
	if err != nil || len(raws) == 0 {
		return page{}, err
	}
	read.first = raws[0].Lookup("_id").String()
	read.all, err = p.rules.Decode(ctx, raws)
	if err == nil {
		read.free, read.waiters, err = p.setWaitersAside(ctx, read.all)
	}
	return read, err
}
