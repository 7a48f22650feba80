package gateway

import (
	"bytes"
	"encoding/json"

	"github.com/signal-spindle/spindle/store"
)

// encode leaves a payload as it was submitted, but for the space between its tokens.
func encode[T any](v T) ([]byte, error) {
	switch v := any(v).(type) {
	case page:
		signals := v.Signals
		v.Signals = []store.Signal{}
		return encodeList(v, signals, sizeOf)
	case grants:
		claims := v.Claims
		v.Claims = []grant{}
		return encodeList(v, claims, func(g grant) int { return sizeOf(g.Signal) })
	}
	var body bytes.Buffer
	err := encodeTo(&body, v)
	return body.Bytes(), err
}

// encodeList writes items into the first empty array of envelope, one at a time. Given them
// all at once, encoding/json would grow a buffer of its own to twice their size, and keep it.
func encodeList[T any](envelope any, items []T, size func(T) int) ([]byte, error) {
	var outer bytes.Buffer
	if err := encodeTo(&outer, envelope); err != nil {
		return nil, err
	}
	const otherFields = 1 << 10
	total := outer.Len()
	for _, item := range items {
		total += size(item) + otherFields
	}
	body := bytes.NewBuffer(make([]byte, 0, total))
	body.Write(outer.Next(bytes.Index(outer.Bytes(), []byte("[]")) + 1))
	for i, item := range items {
		if i > 0 {
			body.WriteByte(',')
		}
		if err := encodeTo(body, item); err != nil {
			return nil, err
		}
		body.Truncate(body.Len() - len("\n"))
	}
	body.Write(outer.Bytes())
	return body.Bytes(), nil
}

func encodeTo(body *bytes.Buffer, v any) error {
	encoder := json.NewEncoder(body)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(v); err != nil {
		return codeInternal.problem("cannot write the answer as JSON: %v", err)
	}
	return nil
}
