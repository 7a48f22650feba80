package member

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func split(object string, limit int) *Splitter {
	s := &Splitter{Name: "output", Limit: limit}
	for piece := range slices.Chunk([]byte(object), 3) {
		_, _ = s.Write(piece)
	}
	return s
}

func TestSplit(t *testing.T) {
	for _, c := range []struct{ object, rest, value string }{
		{`{"a":1,"output":[1, {"b":"},\""}] ,"c":2}`, `{"a":1,"output":null,"c":2}`, `[1, {"b":"},\""}]`},
		{"\ufeff{ \"Outp\\u0075t\" :\r\n\"\\\\\"\r\n}", "\ufeff{ \"Outp\\u0075t\" :null}", `"\\"`},
		{`{"a":{"output":1},"b":"output"}`, `{"a":{"output":1},"b":"output"}`, ``},
		{"{\"output\":[NaN,\"\xff\n\"]}", `{"output":null}`, "[NaN,\"\xff\n\"]"},
		{`{"output":1 2}`, `{"output":null}`, `1 2`},
		{`{"output":1,"output":2}`, `{"output":null,"output":2}`, `1`},
		{`{"output": }`, `{"output":}`, ``},
		{`{"output":[1,"a":2}`, `{"output":null`, `[1,"a":2}`},
	} {
		s := split(c.object, 100)
		value, kept := s.Value()
		require.True(t, kept)
		require.Equal(t, c.value, string(value))
		require.Equal(t, c.rest, string(s.Rest()))
	}
}

func TestAValueOverTheLimitIsOnlyMeasured(t *testing.T) {
	value, kept := split(`{"output": 1234 }`, 4).Value()
	require.True(t, kept)
	require.Equal(t, "1234", string(value))

	s := split(`{"output":`+strings.Repeat("1", 10_000)+`,"a":1}`, 4)
	_, kept = s.Value()
	require.False(t, kept)
	require.EqualValues(t, 10_000, s.Size())
	require.Equal(t, `{"output":null,"a":1}`, string(s.Rest()))
	require.Less(t, s.Held(), 30)
}

func FuzzSplitAgreesWithADecoder(f *testing.F) {
	f.Add(`{"a":[1,{"output":2}],"b":"\\\""}`, `{"x": ["]", null]}`)
	f.Add(`]:{,:`, `:`)
	f.Fuzz(func(t *testing.T, object, value string) {
		split(object, 10) // it must not panic

		var members map[string]json.RawMessage
		if json.Unmarshal([]byte(object), &members) != nil || members == nil {
			return
		}
		maps.DeleteFunc(members, func(name string, _ json.RawMessage) bool { return strings.EqualFold(name, "output") })
		members["output"] = json.RawMessage(value)
		whole, err := json.MarshalIndent(members, "", " ")
		if err != nil {
			return
		}
		var want, rest map[string]json.RawMessage
		require.NoError(t, json.Unmarshal(whole, &want))
		s := split(string(whole), len(whole))
		require.NoError(t, json.Unmarshal(s.Rest(), &rest))
		rest["output"], _ = s.Value()
		require.True(t, maps.EqualFunc(want, rest, func(a, b json.RawMessage) bool { return bytes.Equal(a, b) }))
	})
}
