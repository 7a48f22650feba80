package wire

import "time"

const wantTime = `an RFC 3339 time with a zone, such as "2030-01-02T15:04:05Z"`

// ParseTime reads RFC 3339, and the two departures from it that other languages
// print by default: a space for the T, and no colon in the zone. It never guesses a zone.
func ParseTime(text string) (time.Time, error) {
	if date := len(time.DateOnly); len(text) > date && text[date] == ' ' {
		text = text[:date] + "T" + text[date+1:]
	}
	if t, err := time.Parse("2006-01-02T15:04:05Z0700", text); err == nil {
		return t, nil
	}
	return time.Parse(time.RFC3339, text)
}

// ParseDuration reads a duration in Go's notation, such as "90s" or "1h30m".
func ParseDuration(text string) (time.Duration, error) { return time.ParseDuration(text) }
