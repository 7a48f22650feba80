package settings

import (
	"io"
	"slices"
	"strings"
	"time"

	"github.com/rs/zerolog"
)

var logLevels = []string{"trace", "debug", "info", "warn", "error"}

func (s *Settings) checkLog() error {
	s.LogLevel, s.LogFormat = strings.ToLower(s.LogLevel), strings.ToLower(s.LogFormat)
	if !slices.Contains(logLevels, s.LogLevel) {
		return s.refuse("LogLevel", "must be one of %s, not %q", strings.Join(logLevels, ", "), s.LogLevel)
	}
	if !slices.Contains([]string{"", "console", "json"}, s.LogFormat) {
		return s.refuse("LogFormat", "must be console or json, not %q", s.LogFormat)
	}
	return nil
}

// Logger returns a logger that writes to w, which may be a terminal.
func (s *Settings) Logger(w io.Writer, terminal, colour bool) zerolog.Logger {
	if s.LogFormat == "console" || s.LogFormat == "" && terminal {
		w = zerolog.ConsoleWriter{Out: w, NoColor: !terminal || !colour, TimeFormat: time.TimeOnly}
	}
	level, _ := zerolog.ParseLevel(s.LogLevel) // Load has checked it
	return zerolog.New(zerolog.SyncWriter(w)).Level(level).With().Timestamp().Logger()
}
