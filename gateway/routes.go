package gateway

import (
	"reflect"
	"slices"

	"github.com/signal-spindle/spindle/gateway/internal/adapter"
	"github.com/signal-spindle/spindle/internal/wire"
	"github.com/signal-spindle/spindle/store"
)

// A route is one operation. The mux and the OpenAPI document are both made from these.
type route struct {
	method, path  string
	name, summary string
	class         *class
	handle        func(*call) error

	params  []wire.Param
	takes   []reflect.Type // the forms of its body, if it has one
	answers []answer
	// bodyOptional lets the body be empty.
	bodyOptional bool
}

func (rt route) pattern() string { return rt.method + " " + apiRoot + rt.path }

// An answer is a way for a route to succeed.
type answer struct {
	status int
	body   reflect.Type
	doc    string
}

func takes[T any]() []reflect.Type { return []reflect.Type{reflect.TypeFor[T]()} }

func gives[T any](status int, doc string) []answer {
	return []answer{{status, reflect.TypeFor[T](), doc}}
}

func (s *server) routes() []route {
	stored := slices.Concat(gives[result](201, "A new signal."), gives[result](202, "A duplicate, counted in the signal that holds its fingerprint."))
	theSignal := gives[store.Signal](200, "The signal as it now stands.")
	theEnding := gives[ending](200, "The claim has ended this way, now or earlier.")
	theQueue := gives[queueState](200, "The queue as it now stands.")
	routes := []route{
		{
			method: "POST", path: "/signals", name: "submit", summary: "Submit a signal, or an array of them",
			class: s.submissions, handle: s.submit,
			takes:   slices.Concat(takes[submission](), takes[[]submission]()),
			answers: slices.Concat(stored, gives[results](200, "An array's results, in order.")),
		}, {
			method: "POST", path: "/signals/" + alertAdapter, name: "submitAlerts", summary: "Receive an Alertmanager webhook",
			class: s.submissions, handle: s.submitAlerts, params: alertParams,
			takes: takes[adapter.Webhook](), answers: gives[results](200, "One result for each alert, in order."),
		}, {
			method: "POST", path: "/signals/" + eventAdapter, name: "submitEvent", summary: "Receive a Kubernetes Event",
			class: s.submissions, handle: s.submitEvent, params: wire.AdapterParams(),
			takes: takes[adapter.Event](), answers: slices.Concat(stored, gives[result](200, "A Normal event, which is ignored.")),
		},

		{
			method: "POST", path: "/claims", name: "claim", summary: "Wait for signals, and claim them",
			class: s.polls, handle: s.claim,
			takes: takes[claimRequest](), answers: gives[grants](200, "The claims, not yet acknowledged. There are none if the wait ended."),
		}, {
			method: "POST", path: "/signals/{id}/ack", name: "acknowledge", summary: "Say that the spin begins now",
			class: s.spins, handle: underClaim(s, s.acknowledge), takes: takes[ackRequest](), answers: theSignal,
		}, {
			method: "POST", path: "/signals/{id}/heartbeat", name: "heartbeat", summary: "Renew a claim",
			class: s.spins, handle: underClaim(s, s.heartbeat), takes: takes[tokenRequest](), answers: gives[renewal](200, "The claim is renewed."),
		}, {
			method: "POST", path: "/signals/{id}/complete", name: "complete", summary: "End a claim with success",
			class: s.spins, handle: underClaim(s, s.complete), takes: takes[tokenRequest](), answers: theEnding,
		}, {
			method: "POST", path: "/signals/{id}/fail", name: "fail", summary: "End a claim with a failure",
			class: s.spins, handle: underClaim(s, s.fail), takes: takes[failRequest](), answers: theEnding,
		}, {
			method: "POST", path: "/signals/{id}/release", name: "release", summary: "Give a claim back, at no cost in attempts",
			class: s.spins, handle: underClaim(s, s.release), takes: takes[releaseRequest](), answers: theEnding,
		},

		{
			method: "GET", path: "/signals", name: "listSignals", summary: "List signals, newest first",
			class: s.listings, handle: s.list, params: listParams, answers: gives[store.Page](200, "A page. On the last, next is empty."),
		}, {
			method: "GET", path: "/signals/{id}", name: "getSignal", summary: "Read a signal",
			class: s.actions, handle: s.get, answers: theSignal,
		}, {
			method: "GET", path: "/stats", name: "stats", summary: "Describe the queues and workers",
			class: s.listings, handle: s.stats, answers: gives[store.Stats](200, "The whole database."),
		}, {
			method: "POST", path: "/queues/{queue}/pause", name: "pause", summary: "Stop claims on a queue",
			class: s.actions, handle: s.onQueue(store.ActionPause), answers: theQueue,
		}, {
			method: "POST", path: "/queues/{queue}/resume", name: "resume", summary: "Allow claims on a queue again",
			class: s.actions, handle: s.onQueue(store.ActionResume), answers: theQueue,
		},
	}
	for _, action := range wire.Actions {
		routes = append(routes, route{
			method: "POST", path: "/signals/{id}/" + string(action.Name), name: string(action.Name), summary: action.Summary,
			class: s.actions, handle: s.onSignal(action.Name), takes: takes[actionRequest](), bodyOptional: true, answers: theSignal,
		})
	}
	return routes
}
