package released

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A witness collects failures in place of a test.
type witness struct {
	testing.TB
	failures []string
}

func (w *witness) Errorf(format string, args ...any) {
	w.failures = append(w.failures, fmt.Sprintf(format, args...))
}

func TestANameMayBeAddedButNotLost(t *testing.T) {
	baseline := filepath.Join(t.TempDir(), "names.txt")
	require.NoError(t, os.WriteFile(baseline, []byte("ls --limit\r\nls --queue\r\n"), 0o644))
	w := &witness{TB: t}
	Keeps(w, baseline, []string{"ls --kind", "ls --limit", "ls --queue"})
	require.Empty(t, w.failures)
	Keeps(w, baseline, []string{"ls --max", "ls --queue"})
	require.Len(t, w.failures, 1)
	assert.Contains(t, w.failures[0], `"ls --limit" was released`)
}

func TestFieldsFollowsNestingAndEmbedding(t *testing.T) {
	type Inner struct {
		A int `json:"a,omitempty"`
	}
	type outer struct {
		Inner
		List   []*Inner `json:"list"`
		Hidden int      `json:"-"`
	}
	assert.Equal(t, []string{"x.a", "x.list", "x.list.a"}, Fields[outer]("x"))
}
