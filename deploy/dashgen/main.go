// Dashgen writes Spindle's Grafana dashboards into a folder. "make dashboards" runs it.
package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"path/filepath"
)

var dashboards = map[string]func() *boardBuilder{
	"reclaims.json": reclaims,
	"fleet.json":    fleet,
	"starts.json":   starts,
}

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 {
		log.Fatal("usage: dashgen FOLDER")
	}
	for name, define := range dashboards {
		text, err := render(define())
		if err == nil {
			err = os.WriteFile(filepath.Join(os.Args[1], name), text, 0o644)
		}
		if err != nil {
			log.Fatalf("dashgen: %s: %v", name, err)
		}
	}
}

func render(builder *boardBuilder) ([]byte, error) {
	board, err := builder.Build()
	if err != nil {
		return nil, fmt.Errorf("build: %w", err)
	}
	for i, item := range board.Panels {
		item.Panel.Id = new(uint32(i + 1)) // a link to a panel needs it
	}
	for i := range board.Links {
		board.Links[i].Placement = nil // the builder would tuck it away in a menu
	}
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetIndent("", "  ")
	err = encoder.Encode(board)
	return text.Bytes(), err
}
