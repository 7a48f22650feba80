package member_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/signal-spindle/spindle/gateway/internal/member"
)

func TestCutLeavesEachMemberAsItWasWritten(t *testing.T) {
	for object, want := range map[string][2]string{
		`{}`:                                   {`{}`, `{}`},
		`{ "Why" : "a" }`:                      {`{"Why" : "a"}`, `{}`},
		`{"a":1.0 , "why":2,"a":{"why":"<"}}`:  {`{"why":2}`, `{"a":1.0,"a":{"why":"<"}}`},
		`{"wh\u0079":1,` + "\n" + `"why":[2]}`: {`{"wh\u0079":1,"why":[2]}`, `{}`},
		`{"why":1`:                             {`{}`, `{"why":1`},
		`["why"]`:                              {`{}`, `["why"]`},
	} {
		named, rest := member.Cut([]byte(object), "why")
		assert.Equal(t, want, [2]string{string(named), string(rest)}, object)
	}
}
