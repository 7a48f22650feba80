package render

import (
	"cmp"
	"io"
	"strings"

	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/internal/tokens"
)

// Tokens has a row for each token, however wide: a list of queues that was cut would understate what it may do.
func Tokens(all []tokens.Token) string {
	t := table{columns: []column{{title: "NAME"}, {title: "ROLES"}, {title: "QUEUES"}}}
	for _, token := range all {
		roles := seq.Map(token.Roles, func(role tokens.Role) string { return string(role) })
		t.add(token.Name, strings.Join(roles, ","), cmp.Or(strings.Join(token.Queues, ","), "(all)"))
	}
	return t.text(0)
}

// TokensJSON writes an array of the tokens, without their hashes. Null stands for every queue.
func TokensJSON(w io.Writer, all []tokens.Token) error {
	type listed struct {
		Name   string        `json:"name"`
		Roles  []tokens.Role `json:"roles"`
		Queues []string      `json:"queues"`
	}
	return JSON(w, seq.Map(all, func(t tokens.Token) listed { return listed{t.Name, t.Roles, t.Queues} }))
}
