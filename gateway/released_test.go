package gateway

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/danielgtaylor/huma/v2"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"

	"github.com/signal-spindle/spindle/internal/released"
)

func TestReleasedRoutesAndFieldsRemain(t *testing.T) {
	t.Parallel()
	registry := prometheus.NewRegistry()
	r := start(t, Config{Registerer: registry})
	names := described(r.document)
	for c, status := range statusOf {
		names = append(names, fmt.Sprint("error ", status, " ", c))
	}

	// The document leaves out these routes, and the console's.
	for _, path := range []string{"/healthz", "/readyz", "/metrics", apiRoot + "/openapi.json"} {
		answer, err := r.client.Get(r.url + path)
		require.NoError(t, err)
		require.NoError(t, answer.Body.Close())
		if answer.StatusCode == http.StatusOK {
			names = append(names, "GET "+path)
		}
	}
	families, err := registry.Gather()
	require.NoError(t, err)
	for _, family := range families {
		if family.GetName() == "spindle_http_request_seconds" {
			for _, series := range family.Metric {
				names = append(names, series.Label[0].GetValue())
			}
		}
	}
	released.Keeps(t, "testdata/released/routes.txt", names)
}

// described names each operation of document, with its parameters and the fields
// of its request and its answers.
func described(document *huma.OpenAPI) (names []string) {
	for path, item := range document.Paths {
		for _, op := range []*huma.Operation{item.Get, item.Post, item.Put, item.Delete} {
			if op == nil {
				continue
			}
			route := op.Method + " " + path
			names = append(names, route+" is "+op.OperationID)
			for _, p := range op.Parameters {
				names = append(names, fmt.Sprint(route, " ", p.In, " ", p.Name, ": ", p.Schema.Type))
			}
			if op.RequestBody != nil {
				for _, shape := range shapes(op.RequestBody.Content["application/json"].Schema) {
					names = append(names, route+" takes "+shape)
				}
			}
			for status, answer := range op.Responses {
				for _, content := range answer.Content {
					names = append(names, fmt.Sprint(route, " gives ", status, " ", shapes(content.Schema)[0]))
				}
			}
		}
	}
	for name, object := range document.Components.Schemas.Map() {
		for field, schema := range object.Properties {
			names = append(names, fmt.Sprint(name, ".", field, ": ", shapes(schema)[0]))
			for _, value := range schema.Enum {
				names = append(names, fmt.Sprint(name, ".", field, " = ", value))
			}
		}
	}
	return names
}

// shapes names the forms that a schema allows, such as "string" or "[]Signal".
func shapes(schema *huma.Schema) (forms []string) {
	switch {
	case schema.Ref != "":
		return []string{schema.Ref[strings.LastIndex(schema.Ref, "/")+1:]}
	case schema.Items != nil:
		return []string{"[]" + shapes(schema.Items)[0]}
	case len(schema.OneOf) > 0:
		for _, choice := range schema.OneOf {
			forms = slices.Concat(forms, shapes(choice))
		}
		return forms
	case schema.Type == "":
		return []string{"any"}
	}
	return []string{schema.Type}
}
