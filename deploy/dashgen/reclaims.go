package main

import (
	"github.com/grafana/grafana-foundation-sdk/go/bargauge"
	"github.com/grafana/grafana-foundation-sdk/go/common"
	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
	"github.com/grafana/grafana-foundation-sdk/go/units"
)

const alertAbove = 0.05

// Gauges of the whole database are read through max, here and in fleet, because
// two distributors may publish them for a moment.
func reclaims() *boardBuilder {
	const window = "180"
	return board("spindle-reclaims", "Reclaims", "How often Spindle takes claims back, and from which workers.").
		WithVariable(dashboard.NewTextBoxVariableBuilder("window").Label("Reclaim window (s)").
			Description("SPINDLE_RECLAIM_AFTER in seconds, for the line in the spin time panel.").
			DefaultValue(dashboard.StringOrMap{String: new(window)}).Current(option(window, window))).
		WithPanel(figure("Alert", "Firing while the rate of any chosen queue is above the distributor's threshold.",
			`max(spindle_reclaim_alert{queue=~"$queue"})`).
			Thresholds(redFrom(1)).ColorMode(common.BigValueColorModeBackground).Mappings(alertStates())).
		WithPanel(figure("Worst reclaim rate", "The highest among the chosen queues.",
			`max(spindle_reclaim_ratio{queue=~"$queue"})`).
			Unit(units.PercentUnit).Decimals(1).Thresholds(redFrom(alertAbove))).
		WithPanel(figure("Awaiting review", "At-most-once signals whose outcome is unknown. Retry or cancel each.",
			`sum(max by (queue) (spindle_awaiting_review{queue=~"$queue"}))`).
			Thresholds(redFrom(1))).
		WithPanel(figure("Since the last sweep", "While no distributor sweeps, nothing is reclaimed and the rate says nothing.",
			`time() - max(max_over_time(spindle_last_sweep_timestamp_seconds[1h]))`).
			Unit(units.Seconds).Decimals(0).Thresholds(redFrom(60)).NoValue("No sweep")).
		WithPanel(graph("Reclaim rate", units.PercentUnit, "Claims reclaimed over claims ended in any way, in the rate window. The line is 5%.",
			query{`max by (queue) (spindle_reclaim_ratio{queue=~"$queue"})`, "{{queue}}"}).
			Span(16).AxisSoftMax(2 * alertAbove).Thresholds(redFrom(alertAbove)).
			ThresholdsStyle(common.NewGraphThresholdsStyleConfigBuilder().Mode(common.GraphThresholdsStyleModeDashed))).
		WithPanel(losers()).
		WithPanel(graph("Reclaims per sweep", units.Short, "The largest sweep scraped in each interval. One tall bar is a worker or a host that died."+allQueues,
			query{`max(max_over_time(spindle_reclaimed_last_sweep[$__rate_interval]))`, "reclaimed"}).
			DrawStyle(common.GraphDrawStyleBars).FillOpacity(80)).
		WithPanel(graph("Reclaims by outcome", units.OpsPerMinute, "What became of the reclaimed signals. Only the requeued spin again unaided.",
			query{`60 * sum by (outcome) (rate(spindle_reclaimed_total{queue=~"$queue"}[$__rate_interval]))`, "{{outcome}}"}).
			Stacking(stacked())).
		WithPanel(graph("Heartbeat failures", units.OpsPerMinute, "Reclaims with failures mean that workers cannot reach the database. Reclaims without mean that they died or froze."+allQueues,
			query{`60 * sum by (instance) (rate(spindle_heartbeats_total{result="error"}[$__rate_interval]))`, "{{instance}}"},
			query{`60 * sum(rate(spindle_claims_lost_total[$__rate_interval]))`, "claims lost"})).
		WithPanel(graph("Spin time against the window", units.Seconds, "A spin longer than the window is safe for as long as its heartbeats flow."+allQueues,
			append(quantiles("spindle_spin_seconds"), query{`vector($window)`, "window"})...).
			FillOpacity(0).AxisSoftMin(0.01).
			ScaleDistribution(common.NewScaleDistributionConfigBuilder().Type(common.ScaleDistributionLog).Log(10)).
			OverrideByName("window", []dashboard.DynamicConfigValue{
				{Id: "color", Value: dashboard.FieldColor{Mode: dashboard.FieldColorModeIdFixed, FixedColor: new("red")}},
			})).
		WithPanel(graph("Unable to reclaim", units.Seconds, "How long the leader has been in grace, or failing. One heartbeat of it follows each start and each outage."+allQueues,
			query{`max by (instance) (spindle_reclaim_stalled_seconds)`, "{{instance}}"})).
		WithPanel(graph("Clock steps", units.Short, "Jumps of the database's clock, and the start of a disagreement among its servers. Each is treated as an outage."+allQueues,
			query{`max(increase(spindle_clock_steps_total[$__rate_interval]))`, "steps"}).
			DrawStyle(common.GraphDrawStyleBars).FillOpacity(80))
}

func alertStates() []dashboard.ValueMapping {
	return []dashboard.ValueMapping{{ValueMap: &dashboard.ValueMap{
		Type:    dashboard.MappingTypeValueToText,
		Options: map[string]dashboard.ValueMappingResult{"0": {Text: new("OK")}, "1": {Text: new("Firing")}},
	}}}
}

// losers looks back over the whole time range, since an operator may arrive after
// the rate window has moved on.
func losers() *bargauge.PanelBuilder {
	worst := query{`sort_desc(topk(10, max by (worker) (max_over_time(spindle_recent_reclaims[$__range]))))`, "{{worker}}"}
	return bargauge.NewPanelBuilder().Title("Workers that lost claims").Span(8).Height(8).
		Description("The most that each lost in one rate window, within the time range." + allQueues).
		Datasource(source).WithTarget(worst.target().Instant()).
		DisplayName("${__field.labels.worker}").Min(0).Decimals(0).NoValue("None").Thresholds(redFrom(1)).
		Orientation(common.VizOrientationHorizontal).DisplayMode(common.BarGaugeDisplayModeBasic).ReduceOptions(latest())
}
