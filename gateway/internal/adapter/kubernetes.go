package adapter

import (
	"strings"

	"github.com/signal-spindle/spindle/store"
)

// An Event is what both versions of a Kubernetes Event say of an incident.
type Event struct {
	_              struct{}         `additionalProperties:"true"`
	Type           string           `json:"type,omitempty" doc:"A Normal event is ignored."`
	Reason         exact            `json:"reason,omitempty"`
	InvolvedObject *objectReference `json:"involvedObject,omitempty" doc:"In v1."`
	Regarding      *objectReference `json:"regarding,omitempty" doc:"In events.k8s.io/v1."`
}

type objectReference struct {
	_         struct{} `additionalProperties:"true"`
	Namespace exact    `json:"namespace,omitempty"`
	Kind      exact    `json:"kind"`
	Name      exact    `json:"name"`
}

// FromEvent makes a request of one Event.
func FromEvent(raw []byte, req store.Request) (store.Request, error) {
	var e Event
	if err := unmarshalForeign(raw, "body", &e); err != nil {
		return req, err
	}
	field, object := "involvedObject", e.InvolvedObject
	if e.Regarding != nil {
		field, object = "regarding", e.Regarding
	}
	switch {
	case strings.EqualFold(e.Type, "Normal"):
		return req, ErrIgnored
	case object == nil:
		return req, invalid(field, `is required, or "regarding" in events.k8s.io/v1: the body must be one Event`)
	case object.Kind == "":
		return req, invalid(field+".kind", "is required")
	case object.Name == "":
		return req, invalid(field+".name", "is required")
	}
	req.Payload = raw
	req.Target = string(object.Namespace + "/" + object.Kind + "/" + object.Name)
	req.Fingerprint = req.Target + "/" + string(e.Reason)
	return req, req.Validate()
}
