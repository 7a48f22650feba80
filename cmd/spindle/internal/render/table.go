package render

import (
	"slices"
	"strings"

	"github.com/rivo/uniseg"

	"github.com/signal-spindle/spindle/internal/text"
)

// A column says how it gives way in a narrow terminal. With neither field set it never does.
type column struct {
	title string
	// least, if set, is the width to which its cells may be cut.
	least int
	// spare, if set, lets it be dropped, the highest first.
	spare  int
	number bool
}

type table struct {
	columns []column
	rows    [][]string
}

const gap = "  "

func (t *table) add(cells ...string) {
	for i, cell := range cells {
		cells[i] = text.Escape(cell)
	}
	t.rows = append(t.rows, cells)
}

// fit returns the width of each column, and 0 for one that is left out. A limit of 0 is none.
func (t *table) fit(limit int) []int {
	widths, least := make([]int, len(t.columns)), make([]int, len(t.columns))
	for i, c := range t.columns {
		for _, row := range t.rows {
			widths[i] = max(widths[i], uniseg.StringWidth(row[i]))
		}
		if widths[i] == 0 && c.spare > 0 {
			continue // it has nothing to say
		}
		widths[i] = max(widths[i], len(c.title))
		least[i] = widths[i]
		if c.least > 0 {
			least[i] = min(widths[i], max(c.least, len(c.title)))
		}
	}
	for limit > 0 && total(least) > limit {
		drop := -1
		for i, c := range t.columns {
			if least[i] > 0 && c.spare > 0 && (drop < 0 || c.spare >= t.columns[drop].spare) {
				drop = i
			}
		}
		if drop < 0 {
			break
		}
		widths[drop], least[drop] = 0, 0
	}
	for limit > 0 && total(widths) > limit && !slices.Equal(widths, least) {
		widest := -1
		for i := range widths {
			if widths[i] > least[i] && (widest < 0 || widths[i] > widths[widest]) {
				widest = i
			}
		}
		widths[widest] = max(least[widest], min(widths[widest]-1, limit))
	}
	return widths
}

func total(widths []int) int {
	sum := -len(gap)
	for _, width := range widths {
		if width > 0 {
			sum += width + len(gap)
		}
	}
	return sum
}

func (t *table) text(limit int) string {
	widths := t.fit(limit)
	var titles []string
	for _, c := range t.columns {
		titles = append(titles, c.title)
	}
	var b strings.Builder
	for _, row := range slices.Concat([][]string{titles}, t.rows) {
		var cells []string
		for i, cell := range row {
			if widths[i] == 0 {
				continue
			}
			if cell == "" {
				cell = "-"
			}
			cell = cut(cell, widths[i])
			padding := strings.Repeat(" ", widths[i]-uniseg.StringWidth(cell))
			if t.columns[i].number {
				cells = append(cells, padding+cell)
			} else {
				cells = append(cells, cell+padding)
			}
		}
		b.WriteString(strings.TrimRight(strings.Join(cells, gap), " ") + "\n")
	}
	return b.String()
}

// cut shortens text to width cells of a terminal, between whole characters.
func cut(text string, width int) string {
	if uniseg.StringWidth(text) <= width {
		return text
	}
	used, characters := 0, uniseg.NewGraphemes(text)
	for characters.Next() {
		used += characters.Width()
		if used >= width {
			break
		}
	}
	end, _ := characters.Positions()
	return text[:end] + "…"
}
