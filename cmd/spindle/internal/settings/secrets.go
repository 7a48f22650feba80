package settings

import (
	"errors"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Secrets lists the variables that hold a secret, or say where one is.
func Secrets() (names []string) {
	for _, v := range Variables() {
		if v.field.Tag.Get("secret") != "" {
			names = append(names, v.Name)
		}
	}
	return names
}

// fileSuffix ends the name of a variable that gives another's value in a file.
const fileSuffix = "_FILE"

// checkSecretFiles refuses a secret that is given in both forms. Its flag beats both.
func (s *Settings) checkSecretFiles() error {
	if s.flags[Prefix+"MONGO_URI"] != "" {
		s.URIFile = ""
		delete(s.values, Prefix+"MONGO_URI"+fileSuffix)
	}
	for _, name := range Secrets() {
		if s.values[name] != "" && s.values[name+fileSuffix] != "" {
			return &Error{name + " and " + name + fileSuffix + " are both set: unset one of them"}
		}
	}
	return nil
}

// readSecret sets secret from the file at path, if there is one, which is the value of field.
// Only a command that needs the secret calls it, as the others may have no access to the file.
// It forgets the path, since a pipe can be read only once.
//
// No error quotes the path: it is a common mistake to put the secret itself there.
func (s *Settings) readSecret(field string, path, secret *string) error {
	if *path == "" {
		return nil
	}
	content, err := os.ReadFile(*path)
	if unreadable, ok := errors.AsType[*fs.PathError](err); ok {
		return s.refuse(field, "must name a file that can be read: %v", unreadable.Err)
	}
	content, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), content)
	line := strings.TrimSpace(string(content))
	switch {
	case err != nil:
		return s.refuse(field, "names a file that is not text: %v", err)
	case line == "":
		return s.refuse(field, "names a file that is empty")
	case strings.ContainsAny(line, "\r\n"):
		return s.refuse(field, "names a file of several lines: it must hold the value alone")
	}
	*path, *secret = "", line
	return nil
}
