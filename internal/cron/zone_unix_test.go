//go:build unix

package cron_test

import (
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/signal-spindle/spindle/internal/cron"
)

// The limit is the whole process's, so no test of this package may be parallel.
func TestZonesLoadWhereNoFileCanBeOpened(t *testing.T) {
	var limit syscall.Rlimit
	require.NoError(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 0, Max: limit.Max}))
	_, openErr := os.Open(os.DevNull)
	zone, err := cron.LoadZone("America/New_York")
	require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit))

	require.ErrorIs(t, openErr, syscall.EMFILE)
	require.NoError(t, err)
	timetable, err := cron.Parse("30 2 * * *", zone)
	require.NoError(t, err)
	require.Equal(t, at(t, "2027-03-14T07:00:00Z"), timetable.Next(at(t, "2027-03-13T12:00:00Z")))
}
