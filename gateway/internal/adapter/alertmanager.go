package adapter

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
)

// A Webhook is what Alertmanager posts. Its alerts stay raw: each is a payload, and is judged alone.
type Webhook struct {
	_               struct{}        `additionalProperties:"true"`
	Alerts          json.RawMessage `json:"alerts" doc:"An array of alerts, each with status, labels and startsAt."`
	TruncatedAlerts json.RawMessage `json:"truncatedAlerts,omitempty" doc:"How many alerts the sender left out. They are logged and counted as lost."`
}

type alert struct {
	Status   string          `json:"status"`
	Labels   json.RawMessage `json:"labels"`
	StartsAt string          `json:"startsAt"`
}

// Alerts returns the JSON array of alerts in a webhook's body, and how many more its sender left out.
func Alerts(body []byte) (alerts json.RawMessage, truncated int, err error) {
	var hook Webhook
	if err := unmarshalForeign(body, "body", &hook); err != nil {
		return nil, 0, err
	}
	if len(hook.Alerts) == 0 || hook.Alerts[0] != '[' {
		return nil, 0, invalid("alerts", "must be an array, as in an Alertmanager webhook")
	}
	_ = json.Unmarshal(hook.TruncatedAlerts, &truncated) // a strange count is no reason to lose the alerts
	return hook.Alerts, max(truncated, 0), nil
}

// FromAlert makes a request of one alert, and reports whether that is for [store.Store.Resolve].
func FromAlert(raw []byte, o Options) (req store.Request, resolved bool, err error) {
	var a alert
	err = unmarshalForeign(raw, "alert", &a)
	resolved = strings.EqualFold(a.Status, "resolved")
	switch {
	case resolved && !o.CancelResolved:
		return req, false, ErrIgnored
	case err != nil:
		return req, false, err
	case !resolved && a.Status != "" && !strings.EqualFold(a.Status, "firing"):
		return req, false, invalid("status", `must be "firing" or "resolved", not %.40q`, a.Status)
	}
	labels, err := readLabels(a.Labels)
	if err != nil {
		return req, false, err
	}
	var began time.Time
	if a.StartsAt != "" {
		began, err = wire.ParseTime(a.StartsAt)
		if err != nil {
			return req, false, invalid("startsAt", "must be an RFC 3339 time, not %.40q", a.StartsAt)
		}
	}
	req = o.request(raw, labels.target(o.TargetLabels), labels.fingerprint(), began)
	req.Kind, req.Labels = fitKind(labels["alertname"]), labels.fit(append([]string{"alertname", "instance"}, o.TargetLabels...)...)
	if resolved {
		req = store.Request{Queue: req.Queue, Target: req.Target, Fingerprint: req.Fingerprint, OccurredAt: began}
	}
	return req, resolved, req.Validate()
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
