package store

import (
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/migrations"
	"github.com/signal-spindle/spindle/store/internal/expr"
)

// CheckSchema returns [migrations.ErrSchemaNewer] if a later release has migrated
// the database since [Open]. The store goes on working, so that processes can be
// replaced one at a time, but it logs a warning and this program cannot start again.
//
// [Store.CheckIn], [Store.Sweep] and [Store.Stats] give the same warning. A program
// that calls none of them can call CheckSchema now and then.
func (s *Store) CheckSchema(ctx context.Context) error {
	m, err := s.readMeta(ctx)
	if err == nil && m.version > migrations.Version() {
		return migrations.ErrSchemaNewer
	}
	return wrap("read the schema version", err)
}

// meta is what the database records about itself.
type meta struct {
	version int
	// lastSweep is when the last whole sweep ended, or zero if none has.
	lastSweep time.Time
	// standards are those of the distributor that made it.
	standards Standards
}

// readMeta takes one command, and warns if the schema has become newer than this program's.
func (s *Store) readMeta(ctx context.Context) (m meta, err error) {
	ctx, done := s.db.WithDeadline(ctx)
	defer done()
	cursor, err := s.db.Collection(schema.Meta).Find(ctx, bson.M{"_id": expr.In([]string{schema.MetaSchema, schema.MetaSweep})})
	if err != nil {
		return meta{}, err
	}
	var documents []struct {
		ID        string    `bson:"_id"`
		Version   int       `bson:"version"`
		At        time.Time `bson:"at"`
		Standards Standards `bson:"standards"`
	}
	if err := cursor.All(ctx, &documents); err != nil {
		return meta{}, err
	}
	for _, d := range documents {
		if d.ID == schema.MetaSchema {
			m.version = d.Version
		} else {
			m.lastSweep, m.standards = d.At, d.Standards
		}
	}
	s.noteSchema(m.version)
	return m, nil
}

// noteSchema warns once of each newer version.
func (s *Store) noteSchema(version int) {
	behind := max(version-migrations.Version(), 0)
	s.schemaBehind.Set(float64(behind))
	previous := s.schemaSeen.Swap(int64(version))
	if behind > 0 && int64(version) > previous {
		s.cfg.Logger.Warn().Int("found", version).Int("supported", migrations.Version()).
			Msg("a later release has migrated the database: this process goes on working, but ignores that release's features and cannot start again; replace it")
	}
}
