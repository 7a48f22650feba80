package store

import (
	"encoding/base64"
	"strings"

	"github.com/oklog/ulid/v2"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/store/internal/expr"
)

// foreignMark starts a bookmark at an id that the store did not make. A page can
// end at such a document, and the listing must go on past it.
const foreignMark = "_"

// bookmark says where a page that ends at d leaves off.
func (d *document) bookmark() string {
	if _, err := ulid.ParseStrict(d.ID); err == nil {
		return d.ID
	}
	id, _ := bson.Marshal(bson.M{"_id": d.where(nil)["_id"]}) // it was read from BSON
	return foreignMark + base64.RawURLEncoding.EncodeToString(id)
}

// pastBookmark matches the signals that a listing has after a bookmark.
func pastBookmark(bookmark string) (bson.M, error) {
	if _, err := ulid.ParseStrict(bookmark); err == nil {
		return bson.M{"_id": bson.M{"$lt": bookmark}}, nil
	}
	if encoded, foreign := strings.CutPrefix(bookmark, foreignMark); foreign {
		raw, err := base64.RawURLEncoding.DecodeString(encoded)
		var at struct {
			ID any `bson:"_id"` // of whatever type was stored
		}
		if err == nil && bson.Unmarshal(raw, &at) == nil && at.ID != nil {
			// Only an expression compares values of different types.
			return bson.M{"$expr": bson.M{"$lt": bson.A{"$_id", expr.Literal(at.ID)}}}, nil
		}
	}
	return nil, invalid("after", "must be the \"next\" of an earlier page, not %.40q", bookmark)
}
