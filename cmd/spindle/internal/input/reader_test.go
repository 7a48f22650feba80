package input

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const testLimit = 200

// readAll returns what a reader makes of in, in short: "3 {...}" for a record,
// "3-5 bad" and "3 stop". It also returns the errors' messages.
func readAll(t testing.TB, in io.Reader) (events []string, messages string) {
	r := NewReader(in, testLimit)
	for {
		record, err := r.Next()
		var bad *BadRecordError
		var stopped *StoppedError
		switch {
		case err == nil:
			require.True(t, utf8.Valid(record.JSON) && record.JSON[0] == '{' && len(record.JSON) <= testLimit)
			var compact bytes.Buffer
			require.NoError(t, json.Compact(&compact, record.JSON))
			events = append(events, fmt.Sprintf("%d %s", record.Line, &compact))
			continue
		case errors.As(err, &bad):
			require.NotEmpty(t, bad.Cause)
			events = append(events, fmt.Sprintf("%d-%d bad", bad.Line, bad.EndLine))
			messages += err.Error() + "\n"
			continue
		case errors.As(err, &stopped):
			events = append(events, fmt.Sprintf("%d stop", stopped.Line))
			messages += err.Error() + "\n"
		default:
			require.ErrorIs(t, err, io.EOF)
		}
		_, again := r.Next()
		require.Equal(t, err, again)
		return events, messages
	}
}

func toUTF16(order binary.AppendByteOrder, s string) string {
	var out []byte
	for _, unit := range utf16.Encode([]rune(s)) {
		out = order.AppendUint16(out, unit)
	}
	return string(out)
}

const a, b, c = `{"a":1}`, `{"b":2}`, `{"c":3}`

var big = `{"big":"` + strings.Repeat("x", testLimit) + `"}`

// In these, "|" is a line break, and events are separated by "; ".
var cases = []struct{ name, in, want, message string }{
	{"empty", "", "", ""},
	{"blank lines and no final newline", "|" + a + "| \t||" + b, "2 " + a + "; 5 " + b, ""},
	{"one line", a + b + " " + c, "1 " + a + "; 1 " + b + "; 1 " + c, ""},
	{"pretty", `{|  "a": 1|}|{|"l": [|{"b":2}|]|}`, "1 " + a + `; 4 {"l":[{"b":2}]}`, ""},
	{"brackets in strings", `{"s":"}\"{\\","é":"😀"}|` + a, `1 {"s":"}\"{\\","é":"😀"}; 2 ` + a, ""},
	{"joined files", a + "\ufeff" + b + "|\ufeff[" + c + "]|[]", "1 " + a + "; 1 " + b + "; 2 " + c, ""},
	{"array", "[|  " + a + ",|  " + b + ",|]", "2 " + a + "; 3 " + b, ""},

	{"bad value", a + `|{"x":nope}|` + b, "1 " + a + "; 2-2 bad; 3 " + b, "invalid character 'o'"},
	{"cut in a string", `{"x":"oo|` + a, "1-1 bad; 2 " + a, "ends before it is complete"},
	{"cut before a value", `{"x":|` + a + "|" + b, "1-1 bad; 2 " + a + "; 3 " + b, ""},
	{"cut in an array", `{"x":[1,|` + a + "|" + b, "1-1 bad; 2 " + a + "; 3 " + b, ""},
	{"cut before the last line", a + `|{"x":|` + b, "1 " + a + "; 2-2 bad; 3 " + b, ""},
	{"cut twice", `{"x":|{"y":[|` + a + "|" + b, "1-1 bad; 2-2 bad; 3 " + a + "; 4 " + b, ""},
	{"not objects", a + `|null|"s"|[1,2]|[INFO] hi|` + b, "1 " + a + "; 2-2 bad; 3-3 bad; 4-4 bad; 5-5 bad; 6 " + b, "must be a JSON object"},
	{"log line first", "[2026-01-01] hi|" + a, "1-1 bad; 2 " + a, ""},
	{"commas", a + ",|" + b + ",|" + c, "1-1 bad; 2-2 bad; 3 " + c, "a comma follows"},
	{"closed too soon", `{"a":1},"p":{"b":2}}|` + c, "1-1 bad; 2 " + c, ""},
	{"crowded line", `{"x":nope}` + a + "|" + b, "1-1 bad; 2 " + b, "rest of its line"},
	{"curly quotes", `{“a”:1}`, "1-1 bad", "'“'"},
	{"too large", big + "|" + a + "|" + big + b, "1-1 bad; 2 " + a + "; 3-3 bad; 3 " + b, "limit of 200 bytes"},
	{"too large to close", `{"x":` + strings.Repeat("[", 2000) + strings.Repeat("]", 2000) + "}|" + a, "1-1 bad; 2 " + a, "limit of 200 bytes"},
	{"cut before a large line", `{"x":|` + big + "|" + a + "|" + b, "1-1 bad; 2-2 bad; 3 " + a + "; 4 " + b, "limit of 200 bytes"},
	{"a line break in a string", a + `|{"x":"oo|"}|` + b + "|" + c, "1 " + a + "; 2-2 bad; 3-3 bad; 4 " + b + "; 5 " + c, ""},
	{"cut before a string", a + `|{"x":1|"s"|` + b, "1 " + a + "; 2-2 bad; 3-3 bad; 4 " + b, ""},
	{"cut before a log line", a + `|{"x":|[INFO] restarted|` + b, "1 " + a + "; 2-2 bad; 3-3 bad; 4 " + b, ""},
	{"large and pretty", `{|"p": ` + big + `,|"l": [|` + b + "|]|}|" + a, "1-6 bad; 7 " + a, "limit of 200 bytes"},
	{"large, pretty and cut", `{|"p": ` + big + `,|"l": [|` + b + "|" + a, "1 stop", "limit of 200 bytes"},

	{"broken pretty", `{|  "x": nope,|  "l": [|    {"b":2}|  ]|}|` + a, "1 stop", "on line 2"},
	{"unquoted keys", a + `|{|  x: 1,|  l: [|    {"b":2}|  ]|}`, "1 " + a + "; 2 stop", "on line 3"},
	{"pretty, never closed", `{|  "l": [|    {"b":2}|  ]|{|  "a": 1|}`, "1 stop", "on line 5"},
	{"pretty, never opened", `  "l": [|    {"b":2}|  ]|}|` + a, "1-1 bad; 2 stop", "part of the broken one on line 1"},
	{"pretty, closed too soon", `{|  "x": 1},|  "l": [|    {"b":2}|  ]|}|` + a, "1 stop", "a comma follows"},
	{"unindented", `{"x":nope,"l":[|` + b + ",|" + c + "|]}|" + a, "1-1 bad; 2-2 bad; 3 stop", "part of the broken one on line 1"},
	{"unindented, without commas", `{"l":[|` + b + "|" + c + "|" + c + "|]}|" + a, "1-1 bad; 2 stop", "part of the broken one on line 1"},
	{"value or record", `{|"p":|` + b + "|" + a, "1 stop", "on line 4"},
	{"value or last line", `{"p":|` + b, "1-1 bad; 2 stop", "nothing was read from there on"},

	{"bad elements", `[1,|[{"b":2}],|"s",` + big + `,|` + a + "]", "1-1 bad; 2-2 bad; 3-3 bad; 3-3 bad; 4 " + a, ""},
	{"broken element", "[" + a + `,|{"x":nope,"l":[{"b":2}]},|` + c + "]", "1 " + a + "; 2 stop", "invalid character 'o'"},
	{"element never closed", "[" + a + `,|{"x":1,|` + b + "]", "1 " + a + "; 2 stop", "cannot tell where"},
	{"element closed too soon", `[{"a":1},"p":{"b":2}}]`, "1 stop", ""},
	{"array without a comma", "[" + a + "|" + b + "]", "1 " + a + "; 2 stop", "comma is missing"},
	{"array cut short", "[" + a + ",|" + b, "1 " + a + "; 2 " + b + "; 2 stop", "closing bracket"},
}

func TestReader(t *testing.T) {
	encodings := map[string]func(string) string{
		"UTF-8":        func(s string) string { return s },
		"UTF-8 BOM":    func(s string) string { return bom + s },
		"UTF-16LE":     func(s string) string { return toUTF16(binary.LittleEndian, s) },
		"UTF-16LE BOM": func(s string) string { return toUTF16(binary.LittleEndian, bom+s) },
		"UTF-16BE":     func(s string) string { return toUTF16(binary.BigEndian, s) },
		"UTF-16BE BOM": func(s string) string { return toUTF16(binary.BigEndian, bom+s) },
	}
	for _, tc := range cases {
		t.Run(tc.name, func(t *testing.T) {
			for name, encode := range encodings {
				for _, lineEnd := range []string{"\n", "\r\n", "\r"} {
					in := encode(strings.ReplaceAll(tc.in, "|", lineEnd))
					events, messages := readAll(t, iotest.OneByteReader(strings.NewReader(in)))
					require.Equal(t, tc.want, strings.Join(events, "; "), "%s, %q\n%s", name, lineEnd, messages)
					require.Contains(t, messages, tc.message)
				}
			}
		})
	}
}

func TestBrokenTextIsRefusedNotReplaced(t *testing.T) {
	le := func(s string) string { return toUTF16(binary.LittleEndian, s) }
	for _, tc := range []struct{ in, want, message string }{
		{"{\"s\":\"caf\xe9\"}\n" + a, "1-1 bad; 2 " + a, "not valid text"},
		{"[{\"s\":\"caf\xe9\"}," + a + "]", "1-1 bad; 1 " + a, "not valid text"},
		{le(`{"s":"`) + "\x00\xd8" + le("\"}\n"+a), "1-1 bad; 2 " + a, "not valid text"},
		{le(a+"\n") + "{", "1 " + a + "; 2-2 bad", "not valid text"},
		{a + "\n" + le(b), "1 " + a + "; 2-2 bad", "another encoding"},
		{"\xff\xfe\x00\x00{\x00\x00\x00", "1-1 bad", "UTF-32"},
		{bom + "{\"s\":\"caf\xe9\"}\n" + a, "1-1 bad; 2 " + a, "not valid text"},
		{le(bom+`{"s":"`) + "\x00\xd8" + le("\"}\n"+a), "1-1 bad; 2 " + a, "not valid text"},
		{"{\"s\":\"\ufffd\"}", "1 {\"s\":\"\ufffd\"}", ""},
	} {
		events, messages := readAll(t, strings.NewReader(tc.in))
		require.Equal(t, tc.want, strings.Join(events, "; "))
		require.Contains(t, messages, tc.message)
	}
}

func TestALineThatIsTooDeepIsRefusedAlone(t *testing.T) {
	r := NewReader(strings.NewReader(`{"x":`+strings.Repeat("[", 20_000)+strings.Repeat("]", 20_000)+"}\n"+a), 1<<20)
	_, err := r.Next()
	require.ErrorAs(t, err, new(*BadRecordError))
	require.ErrorContains(t, err, "max depth")
	record, err := r.Next()
	require.NoError(t, err)
	require.Equal(t, a, string(record.JSON))
}

func TestBytesStayExactUpToTheLimit(t *testing.T) {
	const text = "{ \"n\": 123456789012345678901234567890.0e0,\r\n \"s\": \"\\u00e9\ufeff\" }"
	for _, in := range []string{text, "[" + text + "]"} {
		record, err := NewReader(strings.NewReader(in), len(text)).Next()
		require.NoError(t, err)
		require.Equal(t, text, string(record.JSON))
		_, err = NewReader(strings.NewReader(in), len(text)-1).Next()
		require.ErrorContains(t, err, "larger than the limit")
	}
}

func TestReadErrorIsNotTheEnd(t *testing.T) {
	for _, rest := range []string{"", `{"b":`, `[{"b":`} {
		events, messages := readAll(t, io.MultiReader(strings.NewReader(a+"\n"+rest), iotest.ErrReader(errors.New("disk gone"))))
		require.Equal(t, []string{"1 " + a, "2 stop"}, events)
		require.Contains(t, messages, "disk gone")
	}
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func TestRecordDoesNotWaitForTheNextLine(t *testing.T) {
	for _, in := range []string{a + "\n", toUTF16(binary.LittleEndian, a+"\n")} {
		_, err := NewReader(io.MultiReader(strings.NewReader(in), readerFunc(func([]byte) (int, error) {
			t.Error("read on past a whole record")
			return 0, io.EOF
		})), testLimit).Next()
		require.NoError(t, err)
	}
}

func TestWindowStaysSmall(t *testing.T) {
	for _, tc := range []struct{ head, repeated string }{
		{`{"s":"`, "x"}, {`[{"s":"`, "x"}, {"[", a + ","}, {"", "["}, {a, " "}, {"[" + a + ",", "\n"}, {`{"l":[` + "\n", a + "\n"},
	} {
		in := strings.NewReader(tc.head + strings.Repeat(tc.repeated, 1<<20/len(tc.repeated)))
		var r *Reader
		widest := 0
		r = NewReader(readerFunc(func(p []byte) (int, error) {
			if r != nil {
				widest = max(widest, cap(r.src.window))
			}
			return in.Read(p)
		}), testLimit)
		for r.ended == nil {
			_, _ = r.Next()
		}
		require.Positive(t, widest)
		require.Less(t, widest, 128<<10, "%+v", tc)
	}
}

const intricate = `{"q":"x","p":{"l":[{"n":1},{"n":[[{"n":2}]]}],"o":{"n":3}},"z":"\"{"}`

// damaged returns text cut short at each byte, with each byte left out, and with
// stray punctuation after each byte.
func damaged(text string) (versions []string) {
	for i := 1; i < len(text); i++ {
		versions = append(versions, text[:i], text[:i-1]+text[i:])
		for _, stray := range `"{}[],:\` {
			versions = append(versions, text[:i]+string(stray)+text[i:])
		}
	}
	return versions
}

func TestBrokenLineSparesItsNeighbours(t *testing.T) {
	versions := damaged(intricate)
	for i := 1; i < len(intricate); i++ {
		versions = append(versions, intricate[i:]) // as when a file is split by size
	}
	for _, line := range versions {
		if json.Valid([]byte(line)) || strings.HasPrefix(line, "[{") {
			continue // a record, or the start of an array of them
		}
		events, _ := readAll(t, strings.NewReader(a+"\n"+line+"\n"+b+"\n"+c))
		assert.Equal(t, []string{"1 " + a, "2-2 bad", "3 " + b, "4 " + c}, events, line)
	}
}

func TestNestedObjectIsNeverARecord(t *testing.T) {
	for _, indent := range []string{"  ", ""} {
		var pretty bytes.Buffer
		require.NoError(t, json.Indent(&pretty, []byte(intricate), "", indent))
		for _, text := range damaged(pretty.String()) {
			for _, in := range []string{text, a + "\n" + text + "\n" + b + "\n" + c, "[" + text + ",\n" + b + "]"} {
				events, _ := readAll(t, strings.NewReader(in))
				assert.False(t, slices.ContainsFunc(events, func(event string) bool {
					return strings.Contains(event, ` {"n"`) || strings.Contains(event, ` {"l"`)
				}), "%q\n%q", in, events)
			}
		}
	}
}

func TestNestedObjectOnALineOfItsOwnIsNeverARecord(t *testing.T) {
	for _, layout := range []string{
		`{"q":"x","p":|  {"n":1}|}`,
		`{"q":"x","p":|  [{"n":1},{"n":2}]|}`,
		`{"q":"x","p":[|  {"n":1},|  {"n":2}|]}`,
		`{"q":"x",| "p":|  [|  {"n":1},|  {"n":2}|  ]|}`,
	} {
		for _, text := range damaged(strings.ReplaceAll(layout, "|", "\n")) {
			for _, in := range []string{text, text + "\n" + b, a + "\n" + text + "\n" + b + "\n" + c} {
				events, _ := readAll(t, strings.NewReader(in))
				assert.NotContains(t, strings.Join(events, "; "), ` {"n"`, "%q", in)
			}
		}
	}
}

func FuzzReader(f *testing.F) {
	for _, tc := range cases {
		f.Add([]byte(strings.ReplaceAll(tc.in, "|", "\n")))
	}
	f.Add([]byte(toUTF16(binary.LittleEndian, bom+a)))
	f.Fuzz(func(t *testing.T, in []byte) {
		events, _ := readAll(t, bytes.NewReader(in))
		trickled, _ := readAll(t, iotest.OneByteReader(bytes.NewReader(in)))
		require.Equal(t, events, trickled, "the result must not depend on how the input arrives")

		var compact bytes.Buffer
		if len(in) <= testLimit && utf8.Valid(in) && json.Compact(&compact, in) == nil && in[0] == '{' {
			require.Equal(t, []string{"1 " + compact.String()}, events)
		}
	})
}
