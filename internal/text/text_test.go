package text_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/signal-spindle/spindle/internal/text"
)

var now = time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)

func TestEscape(t *testing.T) {
	assert.Equal(t, `a\x1b[2J\r\n\u009b\u202e\u2066\u2028\U000e0041b\xff`, text.Escape("a\x1b[2J\r\n\u009b\u202e\u2066\u2028\U000e0041b\xff"))
	assert.Equal(t, `größe "日本" C:\x`, text.Escape(`größe "日本" C:\x`))
}

func TestAgo(t *testing.T) {
	for ago, want := range map[time.Duration]string{
		0: "just now", 59 * time.Second: "59s ago", 200 * time.Second: "3m ago",
		47 * time.Hour: "47h ago", 72 * time.Hour: "3d ago", -2 * time.Hour: "in 2h",
	} {
		assert.Equal(t, want, text.Ago(now.Add(-ago), now))
	}
	assert.Equal(t, "never", text.Ago(time.Time{}, now))
}

func TestDuration(t *testing.T) {
	for _, want := range []string{"0s", "250ms", "30s", "3m", "1m30s", "10m", "1h", "1h30m", "168h", "1h0m10s"} {
		d, err := time.ParseDuration(want)
		assert.NoError(t, err)
		assert.Equal(t, want, text.Duration(d))
	}
}
