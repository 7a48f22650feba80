package adapter

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/signal-spindle/spindle/store"
)

func fromLabels(t *testing.T, labels labelSet) store.Request {
	raw, err := json.Marshal(map[string]labelSet{"labels": labels})
	require.NoError(t, err)
	req, _, err := FromAlert(raw, Options{TargetLabels: []string{"zone", "absent"}})
	require.NoError(t, err)
	require.Equal(t, labels.fingerprint(), req.Fingerprint)
	return req
}

func TestLabelsThatFitAreKeptWhole(t *testing.T) {
	labels := labelSet{"alertname": "DiskFull", "empty": "", "query": strings.Repeat("q", 8000)}
	req := fromLabels(t, labels)
	require.Equal(t, "DiskFull", req.Kind)
	require.Equal(t, store.Labels(labels), req.Labels)
}

func TestKindsAndLabelsAreCutToFit(t *testing.T) {
	req := fromLabels(t, labelSet{"alertname": "a\x00" + strings.Repeat("語", 3000), "": "x", "b\x00": "first", "b\uFFFD": "second"})
	require.Equal(t, "a\uFFFD"+strings.Repeat("語", 41), req.Kind)
	require.Equal(t, store.Labels{"alertname": "a\uFFFD" + strings.Repeat("語", 168) + "…", "b\uFFFD": "first"}, req.Labels)

	for value, kept := range map[string]int{"v": store.MaxLabels, strings.Repeat("v", 1000): 3 + 15} {
		labels := labelSet{"alertname": "DiskFull", "instance": "db-1", "zone": "b", strings.Repeat("N", 9000): ""}
		for i := range 100 {
			labels[fmt.Sprintf("a%02d", i)] = value
		}
		req := fromLabels(t, labels)
		require.Len(t, req.Labels, kept)
		require.Subset(t, req.Labels, store.Labels{"alertname": "DiskFull", "instance": "db-1", "zone": "b"})
		require.Contains(t, req.Labels, fmt.Sprintf("a%02d", kept-4))
	}
}

func TestAnEventsKindAndLabels(t *testing.T) {
	req, err := FromEvent([]byte(`{"reason":"NodeNotReady","regarding":{"kind":"Node","name":"n1"}}`), Options{})
	require.NoError(t, err)
	require.Equal(t, "NodeNotReady", req.Kind)
	require.Equal(t, store.Labels{"kind": "Node", "name": "n1"}, req.Labels)

	odd := fmt.Sprintf(`{"reason":"\u0000%s","clusterName":"%[1]s","regarding":{"namespace":"shop","kind":"Pod","name":"p"}}`, strings.Repeat("x", 9000))
	req, err = FromEvent([]byte(odd), Options{})
	require.NoError(t, err)
	require.Len(t, req.Kind, store.MaxKindBytes)
	require.Equal(t, store.Labels{"cluster": strings.Repeat("x", 509) + "…", "namespace": "shop", "kind": "Pod", "name": "p"}, req.Labels)
}
