package store

import (
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/signal-spindle/spindle/internal/seq"
)

// Labels are up to 64 pairs of text, 8 KiB in all. A name must not be empty.
type Labels map[string]string

func (l Labels) check() error {
	if len(l) > MaxLabels {
		return invalid("labels", "has %d pairs; the limit is %d", len(l), MaxLabels)
	}
	size := 0
	for name, value := range l {
		size += len(name) + len(value)
		switch {
		case name == "":
			return invalid("labels", "has a name that is empty")
		case !utf8.ValidString(name) || !utf8.ValidString(value):
			return invalid("labels", "is not valid UTF-8 at %.40q", name)
		case strings.ContainsRune(name, 0) || strings.ContainsRune(value, 0):
			return invalid("labels", "must not contain a NUL character, as %.40q does", name)
		}
	}
	if size > MaxLabelBytes {
		return invalid("labels", "comes to %d bytes; the limit is %d KiB", size, MaxLabelBytes>>10)
	}
	return nil
}

// A label is stored as a pair, so that no name is ever read as a field's path or an operator.
type label struct {
	Name  string `bson:"name"`
	Value string `bson:"value"`
}

func (l Labels) pairs() []label {
	return seq.Map(slices.Sorted(maps.Keys(l)), func(name string) label { return label{name, l[name]} })
}

// MarshalBSONValue implements [bson.ValueMarshaler].
func (l Labels) MarshalBSONValue() (byte, []byte, error) {
	kind, data, err := bson.MarshalValue(l.pairs())
	return byte(kind), data, err
}

// UnmarshalBSONValue implements [bson.ValueUnmarshaler].
func (l *Labels) UnmarshalBSONValue(kind byte, data []byte) error {
	var pairs []label
	if err := bson.UnmarshalValue(bson.Type(kind), data, &pairs); err != nil || len(pairs) == 0 {
		return err
	}
	*l = make(Labels, len(pairs))
	for _, pair := range pairs {
		(*l)[pair.Name] = pair.Value
	}
	return nil
}
