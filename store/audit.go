package store

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/oklog/ulid/v2"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/internal/defaults"
	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/store/internal/db"
)

// An AuditEntry says who changed one signal, queue or schedule. It has no payload, output or error.
type AuditEntry struct {
	// ID is opaque.
	ID string `bson:"_id" json:"id"`
	// At is when they did it.
	At time.Time `bson:"at" json:"at"`
	// Action is what they did.
	Action Action `bson:"action" json:"action"`
	// Actor is [Decision.Actor].
	Actor string `bson:"actor" json:"actor"`
	// Reason is [Decision.Reason].
	Reason string `bson:"reason,omitempty" json:"reason,omitempty"`
	// Queue is the one that was changed, or that of the signal or schedule.
	Queue string `bson:"queue" json:"queue"`
	// Schedule names the schedule that was changed or run.
	Schedule string `bson:"schedule,omitempty" json:"schedule,omitempty"`
	// Signal identifies the signal that was changed, or that the run made. It may be gone by now.
	Signal string `bson:"signal,omitempty" json:"signal,omitempty"`
	// Kind is that of the signal or the schedule.
	Kind string `bson:"kind,omitempty" json:"kind,omitempty"`
	// Phase is the one that the signal was in before.
	Phase Phase `bson:"phase,omitempty" json:"phase,omitempty"`
	// Detail is for people: the new limits, a schedule's timing, or what a retry did about steps.
	Detail string `bson:"detail,omitempty" json:"detail,omitempty"`
}

// An AuditFilter selects the entries that meet all of its fields that are set.
type AuditFilter struct {
	// Actor is compared whole.
	Actor string
	// Signal is a signal's id.
	Signal string
	// Queue selects what was done to a queue, its signals and its schedules.
	Queue string
	// Schedule is a schedule's name.
	Schedule string
	// Action is one of [Actions].
	Action Action
	// Since selects what was done then or later.
	Since time.Time
	// Scope leaves out the entries of other queues.
	Scope Scope
}

// Validate returns an [*InvalidError] if no entry could ever match f.
func (f AuditFilter) Validate() error {
	if f.Action != "" && !slices.Contains(Actions(), f.Action) {
		return invalid("action", "must be one of %v, not %.40q", Actions(), f.Action)
	}
	return cmp.Or(checkName("actor", f.Actor), checkName("signal", f.Signal), checkQueue(cmp.Or(f.Queue, defaults.Queue)),
		checkName("schedule", f.Schedule), checkTime("since", f.Since))
}

// An AuditPage is part of the audit trail.
type AuditPage struct {
	// Entries has the newest first.
	Entries []AuditEntry `json:"entries"`
	// Next is the "after" of the following page, and empty on the last.
	Next string `json:"next"`
}

// Audit returns what was done through [Store.Act] within [Config.AuditRetention], in pages as
// [Store.List] does. What changed nothing has no entry.
func (s *Store) Audit(ctx context.Context, filter AuditFilter, after string, limit int) (AuditPage, error) {
	page := AuditPage{Entries: []AuditEntry{}}
	if err := cmp.Or(filter.Validate(), checkPageSize(limit), checkAuditBookmark(after)); err != nil {
		return page, err
	}
	if after == "" { // so that the trail is whole even with no distributor
		if err := s.auditLeftovers(ctx); err != nil {
			s.cfg.Logger.Warn().Err(err).Msg("the audit trail may lack its latest entries; the distributor will add them")
		}
	}
	limit = cmp.Or(limit, defaults.PageSize)
	index, query := filter.query(after)
	found, err := db.Find[AuditEntry](ctx, s.db, s.db.Collection(schema.Audit), query,
		options.Find().SetHint(index).SetSort(newestFirst).SetLimit(int64(limit+1)))
	page.Entries = append(page.Entries, found[:min(limit, len(found))]...)
	if len(found) > limit {
		page.Next = found[limit-1].ID
	}
	return page, wrap("read the audit trail", err)
}

func checkAuditBookmark(after string) error {
	note, _, _ := strings.Cut(after, "/")
	if _, err := ulid.ParseStrict(note); err != nil && after != "" {
		return invalid("after", "must be the \"next\" of an earlier page, not %.40q", after)
	}
	return nil
}

func (f AuditFilter) query(after string) (index string, query bson.M) {
	queues := f.Scope.only(f.Queue)
	index, query = schema.ByID, queues.at("queue")
	if queues != nil {
		index = schema.ByQueue
	}
	// The narrowest comes last.
	for _, c := range []struct{ field, value, index string }{
		{"action", string(f.Action), index}, {"actor", f.Actor, schema.ByActor},
		{"schedule", f.Schedule, schema.BySchedule}, {"signal", f.Signal, schema.BySignal},
	} {
		if c.value != "" {
			index, query[c.field] = c.index, c.value
		}
	}
	ids := bson.M{"$gte": ""}
	if !f.Since.IsZero() {
		query["at"], ids["$gte"] = bson.M{"$gte": f.Since}, db.FirstIDAt(f.Since.Add(-idLead))
	}
	if after != "" {
		ids["$lt"] = after
	}
	query["_id"] = ids
	return index, query
}
