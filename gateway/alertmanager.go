package gateway

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
)

var alertParams = append(slices.Clip(adapterParams),
	param{"target", list, "The labels whose values, joined with /, make the target."})

// A webhook keeps its alerts raw: each is a payload, and is judged alone.
type webhook struct {
	_      struct{}        `additionalProperties:"true"`
	Alerts json.RawMessage `json:"alerts" doc:"An array of alerts, each with status, labels and startsAt."`
}

type alert struct {
	Status   string          `json:"status"`
	Labels   json.RawMessage `json:"labels"`
	StartsAt string          `json:"startsAt"`
}

func (s *server) submitAlerts(c *call) error {
	defaults, err := adapterDefaults(&c.query)
	if err != nil {
		return err
	}
	var hook webhook
	if err := unmarshalForeign(c.body, "body", &hook); err != nil {
		return err
	}
	if len(hook.Alerts) == 0 || hook.Alerts[0] != '[' {
		return invalid("alerts", "must be an array, as in an Alertmanager webhook")
	}
	targetLabels := c.query.list("target")
	items, err := c.readArray(hook.Alerts, "alerts", func(i int, raw []byte) (item, error) {
		it, err := adaptAlert(raw, defaults, targetLabels)
		if err != nil {
			// A 4xx would make Alertmanager drop the others too. It reads no
			// answer, so the log and the metric are all that an operator will see.
			s.rejections.Warn().Err(err).Int("alert", i).Str("queue", defaults.Queue).Msg("rejected an alert of a webhook")
			it = item{defaults, result{Status: rejected, Error: err.Error()}}
		}
		return it, nil
	})
	if err != nil {
		return err
	}
	return s.submitMany(c, items)
}

func adaptAlert(raw []byte, req store.Request, targetLabels []string) (item, error) {
	var a alert
	err := unmarshalForeign(raw, "alert", &a)
	switch {
	case strings.EqualFold(a.Status, "resolved"):
		return item{req, result{Status: ignored}}, nil
	case err != nil:
		return item{}, err
	case a.Status != "" && !strings.EqualFold(a.Status, "firing"):
		return item{}, invalid("status", `must be "firing" or "resolved", not %.40q`, a.Status)
	}
	labels, err := readLabels(a.Labels)
	if err != nil {
		return item{}, err
	}
	if a.StartsAt != "" {
		if req.OccurredAt, err = wire.ParseTime(a.StartsAt); err != nil {
			return item{}, invalid("startsAt", "must be an RFC 3339 time, not %.40q", a.StartsAt)
		}
	}
	req.Payload, req.Fingerprint, req.Target = raw, labels.fingerprint(), labels.target(targetLabels)
	return item{Request: req}, req.Validate()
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
	values := collect(names, func(name string) string { return l[name] })
	if strings.Join(values, "") == "" {
		return ""
	}
	return strings.Join(values, "/")
}
