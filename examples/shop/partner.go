package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/signal-spindle/spindle/worker"
)

// A partner is the URL of the service that charges cards, sends mail and has the catalogues.
type partner string

type page struct {
	Products []Product `json:"products"`
	// Of is how many pages there are.
	Of int64 `json:"of"`
}

func (p partner) pay(ctx context.Context, orderID string, order Order) (Receipt, error) {
	return call[Receipt](ctx, p, "/payments/"+url.PathEscape(orderID), order)
}

func (p partner) mail(ctx context.Context, letter Letter) error {
	_, err := call[struct{}](ctx, p, "/letters", letter)
	return err
}

func (p partner) page(ctx context.Context, catalogue Catalogue, number int64) (page, error) {
	return call[page](ctx, p, fmt.Sprint("/pages/", number), catalogue)
}

var client = http.Client{Timeout: time.Minute}

// call posts JSON. Its error tells Spindle what is known: that nothing
// happened and when to try again, that it never will, or that nobody can say.
func call[Answer, Body any](ctx context.Context, p partner, path string, body Body) (answer Answer, err error) {
	text, err := json.Marshal(body)
	if err != nil {
		return answer, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, string(p)+path, bytes.NewReader(text))
	if err != nil {
		return answer, err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := client.Do(request)
	if failed, ok := errors.AsType[*net.OpError](err); ok && failed.Op == "dial" {
		return answer, err // nothing was sent
	}
	if err != nil {
		return answer, worker.Uncertain(err)
	}
	defer response.Body.Close()

	switch status := response.StatusCode; {
	case status == http.StatusOK:
		err = json.NewDecoder(response.Body).Decode(&answer)
		return answer, worker.Uncertain(err)
	case status == http.StatusTooManyRequests:
		seconds, _ := strconv.Atoi(response.Header.Get("Retry-After"))
		return answer, worker.Snooze(time.Duration(max(seconds, 1)) * time.Second)
	case status >= 400 && status < 500:
		return answer, worker.Permanent(fmt.Errorf("the partner refused: %s", response.Status))
	default:
		return answer, worker.Uncertain(fmt.Errorf("the partner answered %s", response.Status))
	}
}
