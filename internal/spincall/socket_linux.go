package spincall

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"syscall"
)

// newAddress returns an abstract one, which needs no file system and ends with its process.
func newAddress() (address string, remove func(), err error) {
	return "@spindle-" + rand.Text(), func() {}, nil
}

// checkPeer admits only this user and root, as a private folder would. Anyone can connect to an abstract address.
func checkPeer(conn *net.UnixConn) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	var peer *syscall.Ucred
	var peerErr error
	err = raw.Control(func(fd uintptr) {
		peer, peerErr = syscall.GetsockoptUcred(int(fd), syscall.SOL_SOCKET, syscall.SO_PEERCRED)
	})
	if err := cmp.Or(err, peerErr); err != nil {
		return fmt.Errorf("learn who is calling: %w", err)
	}
	if peer.Uid != 0 && peer.Uid != uint32(os.Geteuid()) {
		return fmt.Errorf("only the worker's user can reach a spin, and this is user %d", peer.Uid)
	}
	return nil
}
