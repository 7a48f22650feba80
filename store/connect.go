package store

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/connstring"

	"github.com/signal-spindle/spindle/internal/pace"
)

// appName starts the name of every client that the store makes. Such a client
// is never handed out, so a transaction under this name is the store's own.
const appName = "signal-spindle/store"

// connect returns a client for uri, and the database that uri names, if any.
func connect(uri string, driver *options.ClientOptions) (*mongo.Client, string, error) {
	parsed, err := connstring.ParseAndValidate(uri)
	if err != nil {
		return nil, "", badURI(uri, err)
	}
	name := strings.TrimSpace(appName + " " + parsed.AppName)
	client, err := mongo.Connect(options.Client().ApplyURI(uri).SetAppName(name).SetRetryWrites(true), driver)
	if err != nil {
		return nil, "", badURI(uri, err)
	}
	return client, parsed.Database, nil
}

// badURI explains err without quoting a password, as the driver's own message
// may: it parses the URI again with harmless credentials.
func badURI(uri string, err error) error {
	if at := strings.LastIndex(uri, "@"); at >= 0 {
		scheme := ""
		if before, _, ok := strings.Cut(uri[:at], "://"); ok {
			scheme = before + "://"
		}
		if err = options.Client().ApplyURI(scheme + "user:password" + uri[at:]).Validate(); err == nil {
			return invalid("URI", "has a user name or password that cannot be read: percent-encode any of $ : / ? # [ ] @ %%")
		}
	}
	return invalid("URI", "is not a usable MongoDB connection string: %v", err)
}

// firstContact is how long Open waits for a database that cannot take writes.
const firstContact = 5 * time.Second

// awaitPrimary returns once the server says that it can take writes. On a direct
// connection the driver would not wait for that, but repeat a refused command
// until its deadline.
func (s *Store) awaitPrimary(ctx context.Context) (serverFacts, error) {
	contact, cancel := context.WithTimeout(ctx, firstContact)
	defer cancel()
	for answered := false; ; answered = true {
		server, err := s.hello(contact)
		switch {
		case err == nil && server.Writable:
			return server, nil
		case err == nil:
			pace.Sleep(contact, 100*time.Millisecond)
		case ctx.Err() != nil || !mongo.IsTimeout(err) && !mongo.IsNetworkError(err):
			return server, wrap("connect to MongoDB", err)
		case answered:
			return server, errNotPrimary
		default:
			return server, fmt.Errorf("%w: %w", ErrUnreachable, err)
		}
	}
}

var errNotPrimary = errors.New("the MongoDB server is not a primary: name every member of its replica set in the URI, " +
	"or if the set is new, run `spindle migrate --init-replica-set HOST:PORT`")
