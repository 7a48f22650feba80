package gateway

import (
	"bytes"
	"time"

	"github.com/rs/zerolog"
)

// An errorLog takes the HTTP server's own lines. Anyone who can connect can make a handshake fail, so those have a limit.
type errorLog struct{ handshakes, others zerolog.Logger }

func newErrorLog(log zerolog.Logger) errorLog {
	log = log.With().Str("level", "error").Logger()
	return errorLog{log.Sample(&zerolog.BurstSampler{Burst: 10, Period: time.Minute}), log}
}

func (l errorLog) Write(line []byte) (int, error) {
	if bytes.HasPrefix(line, []byte("http: TLS handshake error")) {
		return l.handshakes.Write(line)
	}
	return l.others.Write(line)
}
