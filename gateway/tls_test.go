package gateway

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"math/big"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"

	"github.com/signal-spindle/spindle/store"
)

// newKeyPair returns a self-signed pair for loopback.
func newKeyPair(t *testing.T) keyPair {
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	template := &x509.Certificate{SerialNumber: big.NewInt(1), NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	chain, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	require.NoError(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	require.NoError(t, err)
	return keyPair{string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: chain})), string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))}
}

func fileWith(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "file.pem")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestTLSPicksUpARenewalOnceItIsWhole(t *testing.T) {
	t.Parallel()
	var log logBook
	old, renewed := newKeyPair(t), newKeyPair(t)
	r := start(t, Config{TLSCertFile: fileWith(t, old.chain), TLSKeyFile: fileWith(t, old.key), Logger: zerolog.New(&log)})
	r.url = strings.Replace(r.url, "http:", "https:", 1)
	serves := func(pair keyPair) {
		t.Helper()
		roots := x509.NewCertPool()
		require.True(t, roots.AppendCertsFromPEM([]byte(pair.chain)))
		r.client = &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}}
		r.add(`{}`)
	}
	write := func(path, text string) { require.NoError(t, os.WriteFile(path, []byte(text), 0o600)) }

	serves(old)
	write(r.cfg.TLSCertFile, renewed.chain)
	serves(old)
	serves(old)
	require.Equal(t, 1, strings.Count(log.String(), "keeps its old certificate"))
	require.NoError(t, os.Remove(r.cfg.TLSKeyFile))
	serves(old)
	write(r.cfg.TLSKeyFile, renewed.key)
	write(r.cfg.TLSCertFile, renewed.chain+old.chain[:100])
	serves(old)
	write(r.cfg.TLSCertFile, "\ufeff"+strings.ReplaceAll(renewed.chain, "\n", "\r\n"))
	serves(renewed)
	require.NotContains(t, log.String(), strings.Split(renewed.key, "\n")[1])
}

func TestBadTLSFilesAreRefusedAtTheStart(t *testing.T) {
	pair := newKeyPair(t)
	chain, key, both := fileWith(t, pair.chain), fileWith(t, pair.key), fileWith(t, pair.key+pair.chain)
	require.NoError(t, Config{TLSCertFile: both, TLSKeyFile: both}.Validate())
	for _, c := range []struct{ chain, key, field, says string }{
		{chain, "", "TLSKeyFile", "is required"},
		{"", key, "TLSCertFile", "is required"},
		{chain, pair.key, "TLSKeyFile", "can be read"},
		{fileWith(t, ""), key, "TLSCertFile", "whole PEM file"},
		{key, chain, "TLSCertFile", "switched"},
		{chain, fileWith(t, newKeyPair(t).key), "TLSCertFile", "does not match"},
	} {
		var refused *store.InvalidError
		require.ErrorAs(t, Config{TLSCertFile: c.chain, TLSKeyFile: c.key}.Validate(), &refused)
		require.Equal(t, c.field, refused.Field)
		require.Contains(t, refused.Reason, c.says)
		require.NotContains(t, refused.Reason, strings.Split(pair.key, "\n")[1])
	}
}

func TestFailedHandshakesCrowdNothingOutOfTheLog(t *testing.T) {
	var book logBook
	log := newErrorLog(zerolog.New(&book))
	for range 30 {
		_, _ = log.Write([]byte("http: TLS handshake error from 127.0.0.1:1: EOF\n"))
	}
	_, _ = log.Write([]byte("http: panic serving 127.0.0.1:1\n"))
	require.Equal(t, 10, strings.Count(book.String(), "handshake"))
	require.Contains(t, book.String(), "panic")
}
