package rig

import (
	"os"

	"github.com/stretchr/testify/require"
)

// Output returns all that the process has written so far, to stdout and stderr.
func (p *Process) Output() string {
	p.t.Helper()
	text, err := os.ReadFile(p.logPath)
	require.NoError(p.t, err)
	return string(text)
}
