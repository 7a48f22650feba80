package member

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
)

// Cut parts a JSON object into one with the members of this name, in any letter case, and one with the rest.
// Each member stays as it was written. Whatever is not an object is all rest, for its reader to refuse.
func Cut(object []byte, name string) (named, rest []byte) {
	if !json.Valid(object) || !bytes.HasPrefix(object, []byte("{")) {
		return objectOf(nil), object
	}
	parts := map[bool][][]byte{}
	decoder := json.NewDecoder(bytes.NewReader(object))
	_, _ = decoder.Token() // nothing can fail in valid JSON
	for decoder.More() {
		from := decoder.InputOffset()
		token, _ := decoder.Token()
		key, _ := token.(string)
		_ = decoder.Decode(new(json.RawMessage))
		isNamed := strings.EqualFold(key, name)
		parts[isNamed] = append(parts[isNamed], bytes.TrimLeft(object[from:decoder.InputOffset()], ", \t\r\n"))
	}
	return objectOf(parts[true]), objectOf(parts[false])
}

func objectOf(members [][]byte) []byte {
	return slices.Concat([]byte("{"), bytes.Join(members, []byte(",")), []byte("}"))
}
