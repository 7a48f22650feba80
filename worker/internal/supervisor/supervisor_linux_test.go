package supervisor

import (
	"cmp"
	"encoding/gob"
	"io"
	"math"
	"os"
	"os/exec"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestBothWaysOfListingChildrenAgree(t *testing.T) {
	child := exec.Command("sleep", "600")
	require.NoError(t, child.Start())
	defer func() { assert.ErrorContains(t, cmp.Or(child.Process.Kill(), child.Wait()), "killed") }()

	own, want := strconv.Itoa(os.Getpid()), []string{strconv.Itoa(child.Process.Pid)}
	assert.Equal(t, want, scannedChildren()(own))
	assert.Equal(t, want, childLister()(own))
	assert.Equal(t, []string{"sleep (" + want[0] + ")"}, namesOf(tree{}.members()))
}

// No process can be made to survive SIGKILL without privilege, so this one is only named, by a pid that none has.
func TestASurvivorIsReportedAndWaitedFor(t *testing.T) {
	reports, socket := io.Pipe()
	r, survivor := &run{server: &server{reports: gob.NewEncoder(socket)}}, process{pid: math.MaxInt32, name: "mount"}
	var dead atomic.Bool
	returned := make(chan struct{})
	go func() {
		defer close(returned)
		r.kill(func() []process { return []process{survivor} }, dead.Load)
	}()

	var got report
	require.NoError(t, gob.NewDecoder(reports).Decode(&got))
	assert.Equal(t, report{Stuck: true, Survivors: namesOf([]process{survivor})}, got)
	select {
	case <-returned:
		t.Fatal("it gave up on the survivor")
	default:
	}
	dead.Store(true)
	<-returned
}
