package cron_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/signal-spindle/spindle/internal/cron"
)

func parse(t require.TestingT, text, zoneName string) cron.Timetable {
	zone, err := cron.LoadZone(zoneName)
	require.NoError(t, err)
	timetable, err := cron.Parse(text, zone)
	require.NoError(t, err)
	return timetable
}

func at(t *testing.T, text string) time.Time {
	parsed, err := time.Parse(time.RFC3339, text)
	require.NoError(t, err)
	return parsed
}

// between returns the ticks after from, up to and including to.
func between(timetable cron.Timetable, from, to time.Time) (ticks []time.Time) {
	for tick := timetable.Next(from); !tick.After(to); tick = timetable.Next(tick) {
		ticks = append(ticks, tick)
	}
	return ticks
}

func TestTicks(t *testing.T) {
	const newYork = "America/New_York"
	for _, c := range []struct {
		name, text, zone, from string
		want                   []string
	}{
		{"a skipped time", "30 2 * * *", newYork, "2027-03-13T12:00:00Z", []string{"2027-03-14T07:00:00Z", "2027-03-15T06:30:00Z"}},
		{"several skipped times", "0,30 2,3 * * *", newYork, "2027-03-13T12:00:00Z", []string{"2027-03-14T07:00:00Z", "2027-03-14T07:30:00Z"}},
		{"a repeated time", "30 1 * * *", newYork, "2027-11-06T12:00:00Z", []string{"2027-11-07T05:30:00Z", "2027-11-08T06:30:00Z"}},
		{"from inside the repeat", "30 1 * * *", newYork, "2027-11-07T06:10:00Z", []string{"2027-11-08T06:30:00Z"}},
		{"hourly over a repeat", "@hourly", newYork, "2027-11-07T04:30:00Z", []string{"2027-11-07T05:00:00Z", "2027-11-07T06:00:00Z", "2027-11-07T07:00:00Z"}},
		{"hourly over a gap", "30 * * * *", newYork, "2027-03-14T06:00:00Z", []string{"2027-03-14T06:30:00Z", "2027-03-14T07:30:00Z"}},
		{"a skipped midnight", "@daily", "America/Havana", "2027-03-13T12:00:00Z", []string{"2027-03-14T05:00:00Z", "2027-03-15T04:00:00Z"}},
		{"a skipped day", "0 12 30 12 *", "Pacific/Apia", "2011-12-01T00:00:00Z", []string{"2011-12-30T10:00:00Z", "2012-12-29T22:00:00Z"}},
		{"the end of a leap year", "0 12 * * *", newYork, "2040-12-30T18:00:00Z", []string{"2040-12-31T17:00:00Z", "2041-01-01T17:00:00Z"}},
		{"eight years to a leap day", "0 0 29 2 *", "UTC", "2096-03-01T00:00:00Z", []string{"2104-02-29T00:00:00Z"}},
		{"seconds", "*/20 * * * * *", "UTC", "2027-01-01T00:00:19.9Z", []string{"2027-01-01T00:00:20Z", "2027-01-01T00:00:40Z"}},
		{"either day", "0 0 4 * FRI", "UTC", "2027-01-01T00:00:00Z", []string{"2027-01-04T00:00:00Z", "2027-01-08T00:00:00Z"}},
		{"Sunday as 7", "0 0 * * 7", "UTC", "2027-01-01T00:00:00Z", []string{"2027-01-03T00:00:00Z", "2027-01-10T00:00:00Z"}},
		{"a range to 7", "0 0 * * 5-7/2", "UTC", "2027-01-01T00:00:00Z", []string{"2027-01-03T00:00:00Z", "2027-01-08T00:00:00Z"}},
		{"a named range to 7", "0 0 * * sat-7", "UTC", "2027-01-01T00:00:00Z", []string{"2027-01-02T00:00:00Z", "2027-01-03T00:00:00Z", "2027-01-09T00:00:00Z"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			timetable, tick := parse(t, c.text, c.zone), at(t, c.from)
			for _, want := range c.want {
				tick = timetable.Next(tick)
				assert.Equal(t, want, tick.Format(time.RFC3339Nano))
			}
		})
	}
}

func TestAFrequentScheduleFollowsRealTime(t *testing.T) {
	timetable := parse(t, "*/15 * * * *", "America/New_York")
	assert.Len(t, between(timetable, at(t, "2027-11-07T00:00:00-04:00"), at(t, "2027-11-08T00:00:00-05:00")), 100)
	assert.Len(t, between(timetable, at(t, "2027-03-14T00:00:00-05:00"), at(t, "2027-03-15T00:00:00-04:00")), 92)
}

func TestAnIntervalKeepsToItsGrid(t *testing.T) {
	every := cron.Every(7 * time.Second)
	for from, want := range map[int64]int64{-8: -7, -1: 0, 0: 7, 6: 7, 7: 14, 700_000_003: 700_000_007} {
		assert.Equal(t, time.Unix(want, 0).UTC(), every.Next(time.Unix(from, 999_999_999)))
	}
}

func TestWhatIsRefused(t *testing.T) {
	for text, why := range map[string]string{
		" ": "not valid", "* * * *": "5 to 6 fields", "* * * * * * *": "5 to 6 fields", "60 * * * *": "above maximum", "* * * * 8": "above maximum",
		"*/0 * * * *": "positive", "5-1 * * * *": "beyond end", "@reboot": "unrecognized", "0 0 L * *": "not valid",
		", * * * *": "lacks a value", "1,,2 * * * *": "lacks a value", "* * * * 1,": "lacks a value", "*-5 * * * *": "lacks a value",
		"0 0 30 2 *": "never fires", "0 0 31 4,6 *": "never fires",
		"@every 1h": "interval", "TZ=UTC": "zone", "CRON_TZ=Asia/Tokyo 0 0 * * *": "zone",
	} {
		_, err := cron.Parse(text, time.UTC)
		assert.ErrorContains(t, err, why, "%q", text)
	}
	for _, name := range []string{"", "Local", "localtime", "Mars/Olympus", "right/UTC", "Europe//Paris", "Europe", "+02:00"} {
		_, err := cron.LoadZone(name)
		assert.Error(t, err, "%q", name)
	}
}
