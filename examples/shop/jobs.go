package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	"github.com/signal-spindle/spindle/store"
	"github.com/signal-spindle/spindle/worker"
)

// The kinds of work, which the routes submit and the jobs do.
var (
	Charge  = store.Kind[Order]{Name: "charge", Queue: "shop", Priority: 1}
	Confirm = store.Kind[Order]{Name: "confirm", Queue: "shop"}
	Email   = store.Kind[Letter]{Name: "email", Queue: "mail"}
	Import  = store.Kind[Catalogue]{Name: "import", Queue: "shop"}
)

// An Order is what a customer asks for. Its id is that of its charge.
type Order struct {
	Customer string `json:"customer"`
	Cents    int    `json:"cents"`
}

// A Receipt is the partner's proof of a payment.
type Receipt struct {
	Payment string `json:"payment"`
}

// A Letter goes to a customer.
type Letter struct {
	To   string `json:"to"`
	Text string `json:"text"`
}

// A Catalogue is a supplier's list of products, which comes in pages.
type Catalogue struct {
	Supplier string `json:"supplier"`
}

// A Product is an entry in a catalogue.
type Product struct {
	SKU   string `json:"sku" bson:"_id"`
	Cents int    `json:"cents" bson:"cents"`
}

// jobs has what the handlers need.
type jobs struct {
	partner      partner
	saveProducts func(context.Context, []Product) error
}

func (j jobs) mux() *worker.Mux {
	mux := worker.NewMux()
	worker.On(mux, Charge, j.charge)
	worker.On(mux, Confirm, confirm)
	worker.On(mux, Email, j.email)
	worker.On(mux, Import, j.importCatalogue)
	return mux
}

// charge never pays twice. If the process dies while the partner has the request,
// the signal goes to review, and an operator says whether the payment happened.
func (j jobs) charge(ctx context.Context, spin *worker.Spin, order Order) error {
	receipt, err := worker.StepOnce(ctx, spin, "pay", func(ctx context.Context) (Receipt, error) {
		return j.partner.pay(ctx, spin.ID, order)
	})
	if err != nil {
		return err
	}
	return spin.SetOutput(receipt)
}

// confirm comes after a charge, and so runs only if that has completed. Its
// letter is stored with its own completion, so a crash cannot make a second one.
func confirm(ctx context.Context, spin *worker.Spin, order Order) error {
	letter := Letter{To: order.Customer}
	for charge, err := range spin.Inputs(ctx) {
		var receipt Receipt
		if err == nil && charge.Output != nil { // it has none if an operator marked it done
			err = json.Unmarshal(charge.Output, &receipt)
		}
		if err != nil {
			return err
		}
		letter.Text = fmt.Sprintf("Your order %s is paid. Payment: %s.", charge.ID, cmp.Or(receipt.Payment, "on file"))
	}
	return spin.FollowUp(ctx, Email.Request(letter))
}

// email may send a letter twice after a crash, which is better than asking an operator.
func (j jobs) email(ctx context.Context, _ *worker.Spin, letter Letter) error {
	err := j.partner.mail(ctx, letter)
	if delay, busy := worker.SnoozeDelay(err); busy {
		return worker.Throttle(delay) // the other letters would be turned away too
	}
	return err
}

// importCatalogue goes on from its checkpoint after a crash, a failure or a snooze.
func (j jobs) importCatalogue(ctx context.Context, spin *worker.Spin, catalogue Catalogue) error {
	var done int64 // pages
	if err := spin.LoadCheckpoint(&done); err != nil {
		return err
	}
	for {
		page, err := j.partner.page(ctx, catalogue, done+1)
		if err != nil {
			return err
		}
		if err := j.saveProducts(ctx, page.Products); err != nil {
			return err
		}
		done++
		if err := spin.ReportProgress(done, page.Of, "pages from "+catalogue.Supplier); err != nil {
			return err
		}
		if done >= page.Of {
			return nil
		}
		if err := spin.SaveCheckpoint(ctx, done); err != nil {
			return err
		}
	}
}
