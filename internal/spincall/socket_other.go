//go:build !linux

package spincall

import (
	"net"
	"os"
	"path/filepath"
)

// newAddress returns a path in a folder that only this user can enter.
func newAddress() (address string, remove func(), err error) {
	folder, err := os.MkdirTemp("", "spindle-")
	if err != nil {
		return "", nil, err
	}
	remove = func() { _ = os.RemoveAll(folder) }
	address, err = filepath.Abs(filepath.Join(folder, "spin"))
	if err != nil {
		remove()
	}
	return address, remove, err
}

// checkPeer has nothing to add to the folder's permissions.
func checkPeer(*net.UnixConn) error { return nil }
