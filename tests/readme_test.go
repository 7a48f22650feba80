package tests_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/testdb"
	"github.com/signal-spindle/spindle/store"
	"github.com/signal-spindle/spindle/tests/internal/rig"
)

func TestTheFirstProgramOfTheReadmeRunsASignalAndADistributor(t *testing.T) {
	w, dir := newWorld(t), t.TempDir()
	readme, err := os.ReadFile(filepath.Join(rig.Root(t), "README.md"))
	require.NoError(t, err)
	_, program, _ := strings.Cut(string(readme), "```go\n")
	program, _, _ = strings.Cut(program, "```")
	config := regexp.MustCompile(`URI: "[^"]*"`)
	require.Regexp(t, config, program)
	program = config.ReplaceAllLiteralString(program, fmt.Sprintf("URI: %q, Database: %q", testdb.URI(t), w.database))

	source, binary := filepath.Join(dir, "main.go"), filepath.Join(dir, "readme")
	require.NoError(t, os.WriteFile(source, []byte(program), 0o600))
	build := exec.CommandContext(t.Context(), "go", "build", "-o", binary, source)
	build.Dir = rig.Root(t)
	output, err := build.CombinedOutput()
	require.NoError(t, err, "%s", output)

	st, process := w.open(), rig.Start(t, "readme", nil, binary)
	process.Await("a completion", func() bool { return len(w.list(st, store.Filter{Phases: []store.Phase{store.Completed}})) == 1 })
	process.Await("a distributor's lease", func() bool {
		return testdb.Client(t).Database(w.database).Collection(schema.Locks).FindOne(t.Context(), bson.M{}).Err() == nil
	})
	process.Signal(syscall.SIGINT)
	require.Zero(t, process.Wait())
}
