package adapter

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
)

// A Webhook is what Alertmanager posts. Its alerts stay raw: each is a payload, and is judged alone.
type Webhook struct {
	_      struct{}        `additionalProperties:"true"`
	Alerts json.RawMessage `json:"alerts" doc:"An array of alerts, each with status, labels and startsAt."`
}

type alert struct {
	Status   string          `json:"status"`
	Labels   json.RawMessage `json:"labels"`
	StartsAt string          `json:"startsAt"`
}

// Alerts returns the JSON array of alerts in a webhook's body.
func Alerts(body []byte) (json.RawMessage, error) {
	var hook Webhook
	if err := unmarshalForeign(body, "body", &hook); err != nil {
		return nil, err
	}
	if len(hook.Alerts) == 0 || hook.Alerts[0] != '[' {
		return nil, invalid("alerts", "must be an array, as in an Alertmanager webhook")
	}
	return hook.Alerts, nil
}

// FromAlert makes a request of one alert. The values of targetLabels make its target.
func FromAlert(raw []byte, req store.Request, targetLabels []string) (store.Request, error) {
	var a alert
	err := unmarshalForeign(raw, "alert", &a)
	switch {
	case strings.EqualFold(a.Status, "resolved"):
		return req, ErrIgnored
	case err != nil:
		return req, err
	case a.Status != "" && !strings.EqualFold(a.Status, "firing"):
		return req, invalid("status", `must be "firing" or "resolved", not %.40q`, a.Status)
	}
	labels, err := readLabels(a.Labels)
	if err != nil {
		return req, err
	}
	if a.StartsAt != "" {
		req.OccurredAt, err = wire.ParseTime(a.StartsAt)
		if err != nil {
			return req, invalid("startsAt", "must be an RFC 3339 time, not %.40q", a.StartsAt)
		}
	}
	req.Payload, req.Fingerprint, req.Target = raw, labels.fingerprint(), labels.target(targetLabels)
	return req, req.Validate()
}

type labelSet map[string]string

func readLabels(raw []byte) (labels labelSet, err error) {
	if len(raw) > store.MaxPayloadBytes { // before a map multiplies their size
		return nil, invalid("labels", "are larger than the limit of a payload, 1 MiB")
	}
	if len(raw) > 0 {
		err = unmarshalForeign(raw, "labels", &labels)
	}
	switch {
	case err != nil:
		return nil, err
	case len(labels) == 0:
		return nil, invalid("labels", "are required: they tell one alert from another")
	case !wire.IsUnicode(raw):
		return nil, invalid("labels", "are not valid UTF-8, or have half of a surrogate pair")
	}
	return labels, nil
}

// fingerprint ends each name and value with a byte that UTF-8 never has, so no
// two sets give the same text. Stored signals rely on it: it must never change.
func (l labelSet) fingerprint() string {
	hash := sha256.New()
	for _, name := range slices.Sorted(maps.Keys(l)) {
		hash.Write([]byte(name + "\xff" + l[name] + "\xff"))
	}
	return hex.EncodeToString(hash.Sum(nil))
}

// target is empty if all of the named labels are, or else unrelated alerts
// would take turns on the target "/".
func (l labelSet) target(names []string) string {
	values := seq.Map(names, func(name string) string { return l[name] })
	if strings.Join(values, "") == "" {
		return ""
	}
	return strings.Join(values, "/")
}
