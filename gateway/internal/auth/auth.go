// Package auth decides who a request comes from. The API and the console both ask
// it, so that a token means the same in each.
package auth

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// A Principal is whoever a request comes from.
type Principal struct {
	// Name is the actor of what they do.
	Name string
}

var (
	// tokenHolder is anyone who knows the gateway's token.
	tokenHolder = Principal{Name: "token"}
	// local is anyone at all, on a gateway that has no token and so serves only its own machine.
	local = Principal{Name: "local"}
)

// An Authenticator knows one gateway's credentials.
type Authenticator struct{ token string }

// New returns an Authenticator for token. If that is empty, it accepts everyone.
func New(token string) *Authenticator { return &Authenticator{token} }

// TokenRequired reports whether anyone can be refused.
func (a *Authenticator) TokenRequired() bool { return a.token != "" }

// Token returns the principal that a secret stands for.
func (a *Authenticator) Token(secret string) (Principal, bool) {
	if !a.TokenRequired() {
		return local, true
	}
	// Comparing signatures keeps the timing from giving away the token or its length.
	if !hmac.Equal([]byte(a.sign(strings.TrimSpace(secret))), []byte(a.sign(a.token))) {
		return Principal{}, false
	}
	return tokenHolder, true
}

// Header returns the principal that a request's Authorization header stands for.
func (a *Authenticator) Header(header http.Header) (Principal, bool) {
	scheme, secret, _ := strings.Cut(header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		secret = ""
	}
	return a.Token(secret)
}

// NewSession returns a cookie's value that stands for the token until ends. Every
// gateway with the same token accepts it, and a new token ends it.
func (a *Authenticator) NewSession(ends time.Time) string {
	text := strconv.FormatInt(ends.Unix(), 10)
	return text + "." + a.sign(text)
}

// Session returns the principal that a value from NewSession stands for, unless it has ended.
func (a *Authenticator) Session(value string) (Principal, bool) {
	text, _, _ := strings.Cut(value, ".")
	seconds, _ := strconv.ParseInt(text, 10, 64)
	ends := time.Unix(seconds, 0)
	if !a.TokenRequired() || !hmac.Equal([]byte(value), []byte(a.NewSession(ends))) || !time.Now().Before(ends) {
		return Principal{}, false
	}
	return tokenHolder, true
}

func (a *Authenticator) sign(text string) string {
	mac := hmac.New(sha256.New, []byte(a.token))
	mac.Write([]byte("spindle console\x00" + text))
	return base64.RawURLEncoding.EncodeToString(mac.Sum(nil))
}
