package gateway

import (
	"errors"

	"github.com/signal-spindle/spindle/gateway/internal/adapter"
	"github.com/signal-spindle/spindle/internal/wire"
)

var alertParams = append(wire.AdapterParams(),
	wire.Param{Name: "target", Kind: wire.KindList, Doc: "The labels whose values, joined with /, make the target."})

func (s *server) submitAlerts(c *call) error {
	base, err := wire.ParseAdapterParams(c.query)
	if err != nil {
		return err
	}
	alerts, err := adapter.Alerts(c.body)
	if err != nil {
		return err
	}
	targetLabels := c.query.List("target")
	items, err := c.readArray(alerts, "alerts", func(i int, raw []byte) (item, error) {
		req, err := adapter.FromAlert(raw, base, targetLabels)
		switch {
		case errors.Is(err, adapter.ErrIgnored):
			return item{base, result{Status: ignored}}, nil
		case err != nil:
			// A 4xx would make Alertmanager drop the others too. It reads no
			// answer, so the log and the metric are all that an operator will see.
			s.rejections.Warn().Err(err).Int("alert", i).Str("queue", base.Queue).Msg("rejected an alert of a webhook")
			return item{base, result{Status: rejected, Error: err.Error()}}, nil
		}
		return item{Request: req}, nil
	})
	if err != nil {
		return err
	}
	return s.submitMany(c, items)
}

func (s *server) submitEvent(c *call) error {
	base, err := wire.ParseAdapterParams(c.query)
	if err != nil {
		return err
	}
	req, err := adapter.FromEvent(c.body, base)
	switch {
	case errors.Is(err, adapter.ErrIgnored):
		return s.submitOne(c, item{base, result{Status: ignored}})
	case err != nil:
		return err
	}
	return s.submitOne(c, item{Request: req})
}
