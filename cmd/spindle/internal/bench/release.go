package bench

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// releaseTarget is what today's pool aims for against that of the first release.
const releaseTarget = 1.4

// drainBesideRelease gives the main drain to another binary's pool. That binary also makes
// the schema and submits the signals, since it would refuse a database of a later release.
func (r *run) drainBesideRelease(ctx context.Context) error {
	d, name := r.mainDrain(), filepath.Base(r.Release)
	var theirs drained
	ours, err := r.besideMain(ctx, func() error {
		r.say("Baseline: %s: %d signals", name, d.signals)
		return r.inEmptyScratch(ctx, func(s scratch) (err error) {
			if err := r.fillByRelease(ctx, s, d.signals); err != nil {
				return err
			}
			theirs, err = r.timeDrain(ctx, s, []string{r.Release, "bench", "--as-worker"}, d)
			if err == nil {
				r.report.add("Baseline: "+name, theirs.rate, signalsPerSecond)
			}
			return err
		})
	})
	if err == nil {
		r.report.check("against "+name, ours.rate/theirs.rate, times, atLeast(releaseTarget))
	}
	return err
}

// fillByRelease submits the same signals as fill does.
func (r *run) fillByRelease(ctx context.Context, s scratch, n int) error {
	var records, stderr bytes.Buffer
	for i := range n {
		fmt.Fprintf(&records, `{"queue":%q,"fingerprint":%q,"payload":%s}`+"\n", queue, fingerprint(i), payload)
	}
	send := exec.CommandContext(ctx, r.Release, "send", "-")
	// The release may not know today's settings, and the other fill takes none either.
	send.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, "SPINDLE_") })
	send.Env = append(send.Env, "SPINDLE_MONGO_URI="+r.URI, "SPINDLE_DATABASE="+s.db.Name())
	send.Stdin, send.Stderr = &records, &stderr
	if err := send.Run(); err != nil {
		return fmt.Errorf("submit with %s: %w\n%s", r.Release, err, &stderr)
	}
	return nil
}
