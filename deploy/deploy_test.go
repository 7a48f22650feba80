package deploy

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/signal-spindle/spindle/distributor"
	"github.com/signal-spindle/spindle/gateway"
	"github.com/signal-spindle/spindle/internal/released"
	"github.com/signal-spindle/spindle/internal/testdb"
	"github.com/signal-spindle/spindle/store"
	"github.com/signal-spindle/spindle/worker"
)

func TestMain(m *testing.M) { os.Exit(testdb.Main(m)) }

func read(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

type rule struct {
	Alert       string
	Annotations struct {
		Runbook string `yaml:"runbook_url"`
	}
}

func rules(t *testing.T) (all []rule) {
	var file struct{ Groups []struct{ Rules []rule } }
	require.NoError(t, yaml.Unmarshal([]byte(read(t, "prometheus/rules.yml")), &file))
	for _, group := range file.Groups {
		all = append(all, group.Rules...)
	}
	require.NotEmpty(t, all)
	return all
}

func TestEveryAlertLinksToItsSectionOfTheRunbook(t *testing.T) {
	runbook := read(t, "../docs/runbook.md")
	for _, rule := range rules(t) {
		assert.Equal(t, "docs/runbook.md#"+strings.ToLower(rule.Alert), rule.Annotations.Runbook)
		assert.True(t, strings.Contains(runbook, "\n## "+rule.Alert+"\n"), "the runbook has no section on %s", rule.Alert)
	}
}

func TestEveryAlertFiresInSomeRuleTest(t *testing.T) {
	cases := read(t, "prometheus/rules_test.yml")
	for _, rule := range rules(t) {
		assert.True(t, strings.Contains(cases, rule.Annotations.Runbook), "no case expects %s", rule.Alert)
	}
}

// A family is a metric as it was registered.
type family struct {
	kind   string
	labels []string
}

// catalog is a registerer that only takes notes. Gathering would not do: it leaves
// out the families that have no member yet.
type catalog struct {
	prometheus.Registerer
	families map[string]family
}

var described = regexp.MustCompile(`fqName: "(\w+)".*variableLabels: \{(.*)\}\}`)

func (c catalog) Register(collector prometheus.Collector) error {
	descs := make(chan *prometheus.Desc, 1)
	collector.Describe(descs)
	match := described.FindStringSubmatch((<-descs).String())
	f := family{labels: strings.FieldsFunc(match[2], func(r rune) bool { return r == ',' })}
	switch collector.(type) {
	case *prometheus.CounterVec:
		f.kind = "counter"
	case *prometheus.GaugeVec:
		f.kind = "gauge"
	case *prometheus.HistogramVec:
		f.kind = "histogram"
	}
	c.families[match[1]] = f
	return nil
}

// registered returns the metrics that the real components register.
func registered(t *testing.T) map[string]family {
	c := catalog{families: map[string]family{}}
	st, err := testdb.Open(t.Context(), store.Config{URI: testdb.URI(t), Database: testdb.Name(t), Registerer: c})
	require.NoError(t, err)
	defer st.Close(t.Context())
	_, distributorErr := distributor.New(st, distributor.Config{Registerer: c})
	_, workerErr := worker.New(st, worker.Config{Registerer: c}, worker.HandlerFunc(nil))
	_, gatewayErr := gateway.New(st, gateway.Config{Registerer: c})
	require.NoError(t, errors.Join(distributorErr, workerErr, gatewayErr))
	return c.families
}

var (
	selector = regexp.MustCompile(`(spindle_\w+)(\{[^}]*\})?`)
	matcher  = regexp.MustCompile(`(\w+)[=!]`)
)

func TestOnlyMetricsAndLabelsThatExistAreUsed(t *testing.T) {
	families := registered(t)
	for _, path := range []string{
		"prometheus/rules.yml", "grafana/dashboards/reclaims.json", "grafana/dashboards/fleet.json", "grafana/dashboards/starts.json",
		"../docs/metrics.md", "../docs/runbook.md",
	} {
		uses := selector.FindAllStringSubmatch(read(t, path), -1)
		assert.NotEmpty(t, uses, path)
		for _, use := range uses {
			name := use[1]
			if histogram := strings.TrimSuffix(name, "_bucket"); families[histogram].kind == "histogram" {
				name = histogram
			}
			if !assert.NotEmpty(t, families[name].kind, "%s uses %s, which nothing registers", path, use[1]) {
				continue
			}
			for _, label := range matcher.FindAllStringSubmatch(use[2], -1) {
				assert.Contains(t, families[name].labels, label[1], "%s: %s", path, use[0])
			}
		}
	}
}

func TestEveryMetricIsInTheManual(t *testing.T) {
	manual := read(t, "../docs/metrics.md")
	for name, f := range registered(t) {
		if len(f.labels) > 0 {
			name += "{" + strings.Join(f.labels, ",") + "}"
		}
		row := "| `" + name + "` | " + f.kind + " |"
		assert.True(t, strings.Contains(manual, row), "docs/metrics.md has no row that starts %s", row)
	}
}

func TestReleasedMetricsRemain(t *testing.T) {
	var names []string
	for name, f := range registered(t) {
		names = append(names, fmt.Sprintf("%s %s", name, f.kind))
		for _, label := range f.labels {
			names = append(names, fmt.Sprintf("%s{%s}", name, label))
		}
	}
	for _, rule := range rules(t) {
		names = append(names, "alert "+rule.Alert)
	}
	released.Keeps(t, "testdata/released/metrics.txt", names)
}

func TestTheExampleSettingsAreTheDefaults(t *testing.T) {
	example := read(t, "../.env.example")
	defaults := regexp.MustCompile(`\$\{(\w+):-([^}]+)\}`).FindAllStringSubmatch(read(t, "../docker-compose.yml"), -1)
	require.NotEmpty(t, defaults)
	for _, setting := range defaults {
		name, value := setting[1], setting[2]
		if name != "COMPOSE_PROJECT_NAME" {
			assert.Contains(t, example, "\n#"+name+"="+value+"\n")
		}
		if name == "GO_IMAGE" {
			assert.Contains(t, read(t, "../Dockerfile"), "ARG GO_IMAGE="+value+"\n")
		}
	}
}
