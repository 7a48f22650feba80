package gateway

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"errors"
	"io/fs"
	"net"
	"os"
	"sync"

	"github.com/rs/zerolog"
)

// A keyPair is the text of a certificate's file and of its key's.
type keyPair struct{ chain, key string }

func (c Config) readKeyPair() (keyPair, error) {
	chain, chainErr := readPEM("TLSCertFile", c.TLSCertFile)
	key, keyErr := readPEM("TLSKeyFile", c.TLSKeyFile)
	return keyPair{chain, key}, cmp.Or(chainErr, keyErr)
}

// readPEM leaves the path out of its errors, since that may be the key itself by mistake.
func readPEM(field, path string) (string, error) {
	text, err := os.ReadFile(path)
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		return "", invalid(field, "must be the path of a file that can be read: %v", failed.Err)
	}
	// Package tls would take a chain that is cut short for a shorter one.
	if begun := bytes.Count(text, []byte("-----BEGIN")); begun == 0 || begun != bytes.Count(text, []byte("-----END")) {
		return "", invalid(field, "must name a whole PEM file, in UTF-8")
	}
	return string(bytes.TrimPrefix(text, []byte("\ufeff"))), err
}

func (p keyPair) parse() (*tls.Certificate, error) {
	certificate, err := tls.X509KeyPair([]byte(p.chain), []byte(p.key))
	if err != nil {
		return nil, related("TLSCertFile", "and TLSKeyFile must hold a certificate and its unencrypted key: "+err.Error(), "TLSKeyFile")
	}
	return &certificate, nil
}

func (c Config) checkTLS() error {
	switch {
	case c.TLSCertFile == "" && c.TLSKeyFile == "":
		return nil
	case c.TLSKeyFile == "":
		return related("TLSKeyFile", "is required with TLSCertFile", "TLSCertFile")
	case c.TLSCertFile == "":
		return related("TLSCertFile", "is required with TLSKeyFile", "TLSKeyFile")
	}
	return (&certificates{cfg: c}).reread()
}

// certificates follows a gateway's TLS files. Reading them costs little beside a handshake, so each does.
type certificates struct {
	cfg Config
	log zerolog.Logger

	mu sync.Mutex
	// current was parsed from pair.
	current *tls.Certificate
	pair    keyPair
	// trouble is the last error that was logged, while that lasts.
	trouble string
}

// secured returns listener with TLS, if cfg asks for that. It offers no HTTP/2, since the gateway's limits count on one request a connection.
func secured(listener net.Listener, cfg Config) (net.Listener, error) {
	if cfg.TLSCertFile == "" {
		return listener, nil
	}
	c := &certificates{cfg: cfg, log: cfg.Logger}
	return tls.NewListener(listener, &tls.Config{GetCertificate: c.get, NextProtos: []string{"http/1.1"}}), c.reread()
}

// get keeps the last good pair while the files do not make one, as they do not in the middle of a renewal.
func (c *certificates) get(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch err := c.reread(); {
	case err == nil:
		c.trouble = ""
	case err.Error() != c.trouble:
		c.trouble = err.Error()
		c.log.Warn().Err(err).Msg("the gateway keeps its old certificate")
	}
	return c.current, nil
}

func (c *certificates) reread() error {
	pair, err := c.cfg.readKeyPair()
	if err != nil || pair == c.pair {
		return err
	}
	certificate, err := pair.parse()
	if err != nil {
		return err
	}
	c.current, c.pair = certificate, pair
	if leaf := certificate.Leaf; leaf != nil {
		c.log.Info().Time("expires", leaf.NotAfter).Msg("read the gateway's certificate")
	}
	return nil
}
