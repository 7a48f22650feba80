package bench

import (
	"context"
	"sync/atomic"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/event"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/store"
)

// traffic counts the commands that one client sends, and the documents that it reads. Unlike the
// server's own counters it needs no privilege, and leaves out the deployment's other users.
type traffic struct{ commands, documents atomic.Int64 }

// withStore gives use a store on a client of its own, as another process would have.
func (r *run) withStore(ctx context.Context, s scratch, use func(*store.Store, *traffic) error) error {
	var t traffic
	client, err := mongo.Connect(options.Client().ApplyURI(r.URI).SetMonitor(&event.CommandMonitor{
		Started:   func(context.Context, *event.CommandStartedEvent) { t.commands.Add(1) },
		Succeeded: func(_ context.Context, e *event.CommandSucceededEvent) { t.documents.Add(int64(documentsIn(e.Reply))) },
	}))
	if err != nil {
		return err
	}
	defer func() { _ = client.Disconnect(context.WithoutCancel(ctx)) }()
	st, err := store.Open(ctx, store.Config{Client: client, Database: s.db.Name()})
	if err != nil {
		return err
	}
	defer st.Close(ctx)
	return use(st, &t)
}

// documentsIn counts those of a reply's cursor.
func documentsIn(reply bson.Raw) (n int) {
	for _, batch := range []string{"firstBatch", "nextBatch"} {
		if array, ok := reply.Lookup("cursor", batch).ArrayOK(); ok {
			documents, _ := array.Values()
			n += len(documents)
		}
	}
	return n
}
