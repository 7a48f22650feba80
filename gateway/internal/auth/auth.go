// Package auth decides who a request comes from. The API and the console both ask
// it, so that a token means the same in each.
package auth

import (
	"crypto/subtle"
	"net/http"
	"slices"
	"strings"

	"github.com/rs/zerolog"

	"github.com/signal-spindle/spindle/internal/tokens"
	"github.com/signal-spindle/spindle/store"
)

// A Role is a kind of request that a principal may make.
type Role = tokens.Role

// The roles. Operate includes Read.
const (
	Read    = tokens.Read
	Submit  = tokens.Submit
	Work    = tokens.Work
	Operate = tokens.Operate
)

// A Principal is whoever a request comes from.
type Principal struct {
	// Name is the actor of what they do.
	Name string
	// Roles are those that they were given. Ask May.
	Roles []Role
	// Scope has the queues that they may know of.
	Scope store.Scope
}

// May reports whether p has role.
func (p Principal) May(role Role) bool {
	return slices.Contains(p.Roles, role) || role == Read && p.May(Operate)
}

func principalOf(t tokens.Token) Principal { return Principal{t.Name, t.Roles, t.Queues} }

// An Authenticator knows one gateway's credentials.
type Authenticator struct {
	// shared is the unnamed token, if there is one.
	shared []tokens.Token
	// file is nil if there is none.
	file *tokensFile
}

// New returns an Authenticator for a token with every role. If that is empty, it accepts everyone.
func New(token string) *Authenticator {
	if token == "" {
		return &Authenticator{}
	}
	return &Authenticator{shared: []tokens.Token{{Name: tokens.SharedName, Roles: tokens.Roles(), Hash: tokens.HashOf(token)}}}
}

// WithFile returns an Authenticator that also accepts the tokens which the file at path has at
// the time of each request. It needs a token even if there are none. Trouble with the file goes to log.
func (a *Authenticator) WithFile(path string, log zerolog.Logger) *Authenticator {
	return &Authenticator{shared: a.shared, file: &tokensFile{path: path, log: log}}
}

// TokenRequired reports whether anyone can be refused.
func (a *Authenticator) TokenRequired() bool { return a.shared != nil || a.file != nil }

// Token returns the principal that a secret stands for.
func (a *Authenticator) Token(secret string) (Principal, bool) {
	if !a.TokenRequired() {
		return Principal{Name: tokens.LocalName, Roles: tokens.Roles()}, true
	}
	token, ok := a.withSecret(secret)
	return principalOf(token), ok
}

// Header returns the principal that a request's Authorization header stands for. The secret
// is a Bearer token, or a Basic password with any user name.
func (a *Authenticator) Header(header http.Header) (Principal, bool) {
	scheme, secret, _ := strings.Cut(header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		_, secret, _ = (&http.Request{Header: header}).BasicAuth()
	}
	return a.Token(secret)
}

func (a *Authenticator) withSecret(secret string) (tokens.Token, bool) {
	hash := tokens.HashOf(strings.TrimSpace(secret))
	return a.find(func(t tokens.Token) bool { return subtle.ConstantTimeCompare(t.Hash[:], hash[:]) == 1 })
}

func (a *Authenticator) find(matches func(tokens.Token) bool) (tokens.Token, bool) {
	for _, some := range [][]tokens.Token{a.shared, a.file.current()} {
		if i := slices.IndexFunc(some, matches); i >= 0 {
			return some[i], true
		}
	}
	return tokens.Token{}, false
}
