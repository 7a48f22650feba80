package monitor

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"time"
)

// URL says how this machine reaches a server that listens on address.
func URL(scheme, address string) string {
	host, port, _ := net.SplitHostPort(address)
	if ip, _ := netip.ParseAddr(host); host == "" || ip.IsUnspecified() {
		host = "127.0.0.1"
	}
	return scheme + "://" + net.JoinHostPort(host, port)
}

// Get returns the body at url, or an error unless that very address answers 200.
func Get(ctx context.Context, url string) ([]byte, error) { return get(ctx, url, nil) }

// GetOwn is [Get] for a process on this machine, and takes any certificate. One is made for
// the name by which others reach the process, and seldom for the address that it listens on.
func GetOwn(ctx context.Context, url string) ([]byte, error) {
	return get(ctx, url, &tls.Config{InsecureSkipVerify: true})
}

func get(ctx context.Context, url string, trust *tls.Config) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	client := http.Client{
		Transport:     &http.Transport{DisableKeepAlives: true, TLSClientConfig: trust}, // and no proxy
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Timeout:       5 * time.Second,
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, 16<<20))
	if code := response.StatusCode; code != http.StatusOK {
		var problem struct{ Detail string }
		_ = json.Unmarshal(body, &problem) // another server's answer may be anything
		answer := fmt.Sprintf("%s answered %d %s: %s", request.URL.Redacted(), code, http.StatusText(code), problem.Detail)
		return nil, errors.New(strings.TrimSuffix(answer, ": "))
	}
	return body, err
}
