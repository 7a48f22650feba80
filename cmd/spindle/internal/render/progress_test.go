package render_test

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/signal-spindle/spindle/cmd/spindle/internal/render"
	"github.com/signal-spindle/spindle/store"
)

func TestProgress(t *testing.T) {
	for terminal, want := range map[bool]string{
		false: "2 signals retried, 7 skipped so far\n4 signals retried, 7 skipped so far\n",
		true:  "|2 signals retried, 7 skipped so far|3 signals retried, 7 skipped so far|4 signals retried, 7 skipped so far|",
	} {
		synctest.Test(t, func(t *testing.T) {
			var out strings.Builder
			progress := render.NewProgress(&out, terminal, store.Decision{}, "retried")
			for changed := 1; changed <= 4; changed++ {
				progress.Show(store.Summary{Changed: changed, Skipped: 7})
				time.Sleep(3 * time.Second)
			}
			progress.End()
			assert.Equal(t, want, strings.ReplaceAll(out.String(), "\r\x1b[K", "|"))
		})
	}
}
