package worker_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/signal-spindle/spindle/store"
	"github.com/signal-spindle/spindle/worker"
)

// compile makes a program that needs version V2 of a library beside it, an older
// library, and a script with that program as its interpreter, through a link.
const compile = `cd "$1"
echo 'int work(void) { return 0; }' >lib.c
echo 'int work(void); int main(void) { return work(); }' >main.c
for v in V1 V2; do echo "$v { global: work; };" >map; cc -shared -fPIC -Wl,--version-script=map,-soname,libwork.so -o $v.so lib.c; done
cp V2.so libwork.so
cc -o program main.c -L. -lwork '-Wl,-rpath,$ORIGIN'
mkdir bin; ln -s ../program bin/link
echo "#!$1/bin/link" >script; chmod +x script`

func TestAProgramThatCannotLoadCostsNothing(t *testing.T) {
	for name, tc := range map[string]struct{ command, spoil, cause string }{
		"its library is gone":                {"program", "rm libwork.so", "libwork.so"},
		"its interpreter's library is older": {"script", "cp V1.so new; mv new libwork.so", "V2"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			dir, err := os.MkdirTemp("", "spindle-") // a #! line must be short, and have no spaces
			require.NoError(t, err)
			defer os.RemoveAll(dir)
			do := func(script string) {
				require.NoError(t, shell("set -e; cd $1; "+script, dir).Handle(t.Context(), &worker.Spin{}))
			}
			do(compile)
			pool := w.runHandler(w.store, worker.Config{}, worker.Command{Args: []string{filepath.Join(dir, tc.command)}})
			w.await(w.submit(store.Request{}), store.Completed)

			do(tc.spoil)
			id := w.submit(store.Request{AtMostOnce: true})
			w.until("the suspension", func() bool { return pool.Ready() != nil })
			require.ErrorContains(t, pool.Ready(), tc.cause)
			do("cp V2.so new; mv new libwork.so")
			assert.Equal(t, 1, w.await(id, store.Completed).Attempt)
		})
	}
}
