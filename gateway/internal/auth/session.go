package auth

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/signal-spindle/spindle/internal/tokens"
	"github.com/signal-spindle/spindle/store"
)

// A session's cookie is a random text, signed with its token's name and hash. So it ends when that token
// is removed or replaced, and a forged one costs the database nothing. The database has only
// the cookie's hash, whose removal ends the session on every gateway.

var (
	// ErrWrongToken means that a secret is that of no token.
	ErrWrongToken = errors.New("that is not a token of this gateway")

	errNoStore = errors.New("the gateway has not reached its database yet")
)

// SignIn begins a session, and returns its cookie's value, or [ErrWrongToken]. Without a token there are no sessions.
func (a *Authenticator) SignIn(ctx context.Context, st *store.Store, secret string, lasts time.Duration) (cookie string, p Principal, err error) {
	token, ok := a.withSecret(secret)
	switch {
	case !ok:
		return "", Principal{}, ErrWrongToken
	case st == nil:
		return "", Principal{}, errNoStore
	}
	cookie = signed(rand.Text(), token)
	if err := st.BeginSession(ctx, keyOf(cookie), lasts); err != nil {
		return "", Principal{}, err
	}
	return cookie, principalOf(token), nil
}

// Session returns the principal of a cookie, with the roles and queues that its token has now.
// After an error, nobody knows whether the session has ended.
func (a *Authenticator) Session(ctx context.Context, st *store.Store, cookie string) (Principal, bool, error) {
	token, ok := a.signerOf(cookie)
	switch {
	case !ok:
		return Principal{}, false, nil
	case st == nil:
		return Principal{}, false, errNoStore
	}
	if lasting, err := st.HasSession(ctx, keyOf(cookie)); !lasting || err != nil {
		return Principal{}, false, err
	}
	return principalOf(token), true, nil
}

// SignOut ends the session of a cookie on every gateway.
func (a *Authenticator) SignOut(ctx context.Context, st *store.Store, cookie string) error {
	if st == nil {
		return errNoStore
	}
	return st.EndSession(ctx, keyOf(cookie))
}

func (a *Authenticator) signerOf(cookie string) (tokens.Token, bool) {
	text, _, _ := strings.Cut(cookie, ".")
	return a.find(func(t tokens.Token) bool { return hmac.Equal([]byte(cookie), []byte(signed(text, t))) })
}

func signed(text string, token tokens.Token) string {
	mac := hmac.New(sha256.New, token.Hash[:])
	mac.Write([]byte(token.Name + " " + text))
	return fmt.Sprintf("%s.%x", text, mac.Sum(nil))
}

func keyOf(cookie string) string { return fmt.Sprintf("%x", tokens.HashOf(cookie)) }
