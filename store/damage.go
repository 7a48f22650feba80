package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
)

// decode never fails. If the document is damaged, it keeps the fields that can be
// read, so that an operator can still find the signal and cancel it.
func decode(raw bson.Raw) *document { return decodeInto(new(document), raw) }

// decodeInto is decode for a reader that keeps no document, and so can use one for all. It returns d.
func decodeInto(d *document, raw bson.Raw) *document {
	*d = document{}
	err := bson.Unmarshal(raw, d)
	if err == nil {
		err = checkDecoded(raw, d)
	}
	if err == nil {
		return d
	}
	*d = document{}
	fields, _ := raw.Elements()
	for _, field := range fields {
		if alone, err := bson.Marshal(bson.M{field.Key(): field.Value()}); err == nil {
			_ = bson.Unmarshal(alone, d) // leaves a bad field at its zero value
		}
	}
	if !json.Valid(d.Payload) {
		d.Payload = nil
	}
	if !json.Valid(d.Output) {
		d.Output = nil
	}
	d.rawID = raw.Lookup("_id")
	if d.rawID.Type != bson.TypeString {
		d.ID = d.rawID.String()
	}
	d.Damage = "the stored document cannot be decoded: " + err.Error()
	return d
}

// setDamage marks a document that was decoded without trouble.
func (d *document) setDamage(why string) {
	if d.Damage == "" {
		d.Damage = why
		d.rawID.Type, d.rawID.Value, _ = bson.MarshalValue(d.ID) // it is a string
	}
}

// checkDecoded finds damage that the decoder lets through but an update would
// fail on, or never match. For example, the decoder takes 1 for true, and null for an empty list.
func checkDecoded(raw bson.Raw, d *document) error {
	const required = 7
	found := 0
	// Every claim comes through here twice, so this walks the bytes and allocates nothing.
	for field, rest, ok := bsoncore.ReadElement(raw[4:]); ok; field, rest, ok = bsoncore.ReadElement(rest) {
		value, sound := bson.RawValue{Type: bson.Type(field[0])}, true
		switch string(field.KeyBytes()) {
		case "_id", "queue":
			sound = value.Type == bson.TypeString
			found++
		case "lane", "fence", "attempt", "maxAttempts":
			sound = value.IsNumber()
			found++
		case "runAt":
			sound = value.Type == bson.TypeDateTime
			found++
		case "startBy":
			sound = value.Type == bson.TypeDateTime || value.Type == bson.TypeNull
		case "token", "suspicion":
			sound = value.Type == bson.TypeString
		case "acknowledged", "cancelRequested", "oncePerIncident", "runAgain", "spun", "hasDependents":
			sound = value.Type == bson.TypeBoolean
		case "history", "receipts", "actions", "unaudited", "waitingFor", "stepsBegun":
			sound = value.Type == bson.TypeArray
		}
		if !sound {
			return fmt.Errorf("%s must not have the type %v", field.Key(), value.Type)
		}
	}
	switch {
	case found < required:
		return errors.New("it lacks one of _id, queue, lane, runAt, fence, attempt and maxAttempts")
	case len(d.Payload) > 0 && !json.Valid(d.Payload):
		return errors.New("payload is not JSON")
	case len(d.Output) > 0 && !json.Valid(d.Output):
		return errors.New("output is not JSON")
	}
	return nil
}

// quarantine sets a damaged signal aside for review, out of the way of the rest. The
// caller gives the phase that it found the signal by, since d's own may be unreadable.
// The write only sets fields, which cannot fail whatever they held.
func (s *Store) quarantine(ctx context.Context, d *document, phase Phase, conditions bson.M) error {
	t, err := allow(eventQuarantine, phase, Failed)
	if err != nil {
		return err
	}
	written, err := s.applyTransition(ctx, t, d, conditions,
		t.update(bson.M{"requiresManualReview": true}, bson.M{"$currentDate": bson.M{"finishedAt": true}}))
	if written {
		s.cfg.Logger.Error().Str("signal", d.ID).Str("damage", d.Damage).
			Msg("set a signal aside for review: repair its document and retry it, or cancel it")
	}
	return err
}
