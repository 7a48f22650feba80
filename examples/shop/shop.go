package main

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/signal-spindle/spindle/store"
)

// shop has the routes, and the shop's own data.
type shop struct {
	signals *store.Store
	db      *mongo.Database
}

// patience is how long a customer waits for a payment.
const patience = 10 * time.Second

type answer struct {
	ID      string  `json:"id,omitempty"`
	Status  string  `json:"status,omitempty"`
	Error   string  `json:"error,omitempty"`
	Receipt Receipt `json:"receipt,omitzero"`
}

// placeOrder answers when the order is paid. A client that gets no answer,
// or "pending", sends the same request again, and hears of the same order.
func (s shop) placeOrder(w http.ResponseWriter, r *http.Request) {
	var order Order
	key := r.Header.Get("Idempotency-Key")
	err := json.NewDecoder(http.MaxBytesReader(w, r.Body, 4<<10)).Decode(&order)
	if err != nil || key == "" || order.Customer == "" || order.Cents <= 0 {
		reply(w, http.StatusBadRequest, answer{Error: `an order needs an Idempotency-Key header, and JSON with "customer" and positive "cents"`})
		return
	}
	id, err := s.storeOrder(r.Context(), key, order)
	if err != nil {
		replyError(w, err)
		return
	}

	ctx, cancel := context.WithTimeout(r.Context(), patience)
	defer cancel()
	charge, err := s.signals.Await(ctx, id)
	if err != nil || charge.RequiresManualReview {
		reply(w, http.StatusAccepted, answer{ID: id, Status: "pending"})
		return
	}
	if charge.Phase != store.Completed {
		reply(w, http.StatusPaymentRequired, answer{ID: id, Status: "unpaid"})
		return
	}
	receipt, _ := store.OutputOf[Receipt](charge) // it has none if an operator marked it done
	reply(w, http.StatusOK, answer{ID: id, Status: "paid", Receipt: receipt})
}

// storeOrder stores the order, its charge and its confirmation, or none of them.
func (s shop) storeOrder(ctx context.Context, key string, order Order) (id string, err error) {
	session, err := s.db.Client().StartSession()
	if err != nil {
		return "", err
	}
	defer session.EndSession(ctx)
	_, err = session.WithTransaction(ctx, func(ctx context.Context) (any, error) {
		charge, confirm := Charge.Request(order), Confirm.Request(order)
		charge.IdempotencyKey, confirm.IdempotencyKey = "charge/"+key, "confirm/"+key
		charge.NeedsApproval = order.Cents >= largeOrder
		results, err := s.signals.SubmitBatch(ctx, store.Chain(charge, confirm))
		if err != nil {
			return nil, err
		}
		id = results[0].ID
		if results[0].Duplicate {
			return nil, nil
		}
		return s.db.Collection("orders").InsertOne(ctx, bson.M{"_id": id, "customer": order.Customer, "cents": order.Cents})
	})
	return id, err
}

// startImport answers at once. The console shows the progress.
func (s shop) startImport(w http.ResponseWriter, r *http.Request) {
	request := importOf(r.PathValue("supplier"))
	request.Fingerprint = "import" // asking again joins the import that was asked for
	result, err := s.signals.Submit(r.Context(), request)
	if err != nil {
		replyError(w, err)
		return
	}
	reply(w, http.StatusAccepted, answer{ID: result.ID, Status: "pending"})
}

func importOf(supplier string) store.Request {
	request := Import.Request(Catalogue{Supplier: supplier})
	request.Target = supplier // so that a scheduled import never runs beside one that was asked for
	return request
}

// saveProducts is safe to repeat, as it must be: a crash may come before the checkpoint.
func (s shop) saveProducts(ctx context.Context, products []Product) error {
	for _, product := range products {
		if _, err := s.db.Collection("products").ReplaceOne(ctx, bson.M{"_id": product.SKU}, product, options.Replace().SetUpsert(true)); err != nil {
			return err
		}
	}
	return nil
}

func replyError(w http.ResponseWriter, err error) {
	switch _, invalid := errors.AsType[*store.InvalidError](err); {
	case invalid:
		reply(w, http.StatusBadRequest, answer{Error: err.Error()})
	case errors.Is(err, store.ErrKeyReused):
		reply(w, http.StatusConflict, answer{Error: "this Idempotency-Key was used for another order"})
	default:
		slog.Error("cannot store a request", "error", err)
		reply(w, http.StatusServiceUnavailable, answer{Error: "send the same request again"})
	}
}

func reply(w http.ResponseWriter, status int, a answer) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(a) // the client may have gone
}
