// Package released holds tests to the names that a release has promised: its
// commands, flags, settings, routes, fields and metrics. The test beside it does
// the same for the Go API.
//
// A baseline is a text file with one name on each line. `make baseline` adds
// the current names to it, and never removes one.
package released

import (
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
)

// Recording reports whether the baselines are being brought up to a new release.
func Recording() bool { return os.Getenv("SPINDLE_TEST_RECORD") != "" }

// Keeps fails t for each name in the baseline file that is not among current.
func Keeps(t testing.TB, baseline string, current []string) {
	t.Helper()
	text, err := os.ReadFile(baseline)
	if err != nil && !Recording() {
		t.Fatalf("read the released names: %v", err)
	}
	promised := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' })
	for _, name := range promised {
		if !slices.Contains(current, name) {
			t.Errorf("%q was released, and must keep working (%s)", name, baseline)
		}
	}
	if Recording() {
		all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(promised, current))))
		if err := os.WriteFile(baseline, []byte(strings.Join(all, "\n")+"\n"), 0o644); err != nil {
			t.Fatalf("record the released names: %v", err)
		}
	}
}

// Fields names each JSON field of T, at any depth, as prefix.parent.field.
func Fields[T any](prefix string) []string { return fieldsOf(reflect.TypeFor[T](), prefix) }

func fieldsOf(t reflect.Type, prefix string) (names []string) {
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Map:
		return fieldsOf(t.Elem(), prefix)
	case reflect.Struct:
		for field := range t.Fields() {
			switch name, _, _ := strings.Cut(field.Tag.Get("json"), ","); {
			case name == "" && field.Anonymous:
				names = append(names, fieldsOf(field.Type, prefix)...)
			case name != "" && name != "-":
				names = append(append(names, prefix+"."+name), fieldsOf(field.Type, prefix+"."+name)...)
			}
		}
	}
	return names
}
