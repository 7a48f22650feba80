package proxy

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
)

// A message begins with four little-endian words: its length, two ids and an
// operation code. An OP_MSG goes on with a word of flags and then its sections,
// of which drivers send the command first.
const (
	headerSize     = 16
	opCodeOffset   = 12
	sectionOffset  = headerSize + 4
	opMsg          = 2013
	commandSection = 0
	maxMessageSize = 48_000_000
)

// nameOffset is where a command has its name: in its first key, after the document's length and the value's type.
const nameOffset = 5

// Command returns a match that picks a command by its name, such
// as "findAndModify".
func Command(name string) func(command []byte) bool {
	key := []byte(name + "\x00")
	return func(command []byte) bool {
		return len(command) > nameOffset && bytes.HasPrefix(command[nameOffset:], key)
	}
}

// Probe matches the store's write to no signal, by which it waits for a majority.
func Probe(command []byte) bool {
	const idIsMinKey = "\xff_id\x00"
	return Command("update")(command) && bytes.Contains(command, []byte(idIsMinKey))
}

// Update matches an update that is no [Probe].
func Update(command []byte) bool { return Command("update")(command) && !Probe(command) }

func readMessage(r io.Reader) ([]byte, error) {
	var header [headerSize]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return nil, err
	}
	size := binary.LittleEndian.Uint32(header[:])
	if size < headerSize || size > maxMessageSize {
		return nil, fmt.Errorf("a MongoDB message cannot be %d bytes long", size)
	}
	message := make([]byte, size)
	copy(message, header[:])
	_, err := io.ReadFull(r, message[headerSize:])
	return message, err
}

// commandOf returns the rest of a message from its command on, or nil if it has none.
func commandOf(message []byte) []byte {
	if len(message) <= sectionOffset || binary.LittleEndian.Uint32(message[opCodeOffset:]) != opMsg || message[sectionOffset] != commandSection {
		return nil
	}
	return message[sectionOffset+1:]
}
