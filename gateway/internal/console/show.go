package console

import (
	"bytes"
	"cmp"
	"embed"
	"html/template"
	"io/fs"
	"net/http"
	"path"
	"strings"
	"time"

	"github.com/signal-spindle/spindle/gateway/internal/auth"
)

//go:embed templates assets
var files embed.FS

// parseTemplates joins each page to the layout and the shared parts.
func parseTemplates(funcs template.FuncMap) map[string]*template.Template {
	shared := template.Must(template.New("").Funcs(funcs).ParseFS(files, "templates/layout.html", "templates/parts.html", "templates/work.html", "templates/graph.html"))
	pages := map[string]*template.Template{}
	for name := range strings.FieldsSeq("overview workers signals signal review approvals schedules limits audit confirm signin error") {
		pages[name] = template.Must(template.Must(shared.Clone()).ParseFS(files, "templates/"+name+".html"))
	}
	return pages
}

// A frame is what surrounds a page's own content.
type frame struct {
	template string
	status   int // 200 if zero

	Title, Tab string
	Live       bool // it refreshes itself
	Bare       bool // it has no navigation
	Settling   bool // it follows a press, so the second half of a double click may land on it
}

// show renders the whole page before it sends any of it.
func show[T any](v *visit, f frame, content T) {
	pages := v.readerPages
	if v.known && v.who.May(auth.Operate) {
		pages = v.operatorPages
	}
	rec := v.takeReceipt()
	f.Settling = f.Settling || rec != nil || v.r.Method == http.MethodPost && !f.Bare
	var who *auth.Principal
	if v.known && v.cfg.Auth.TokenRequired() {
		who = &v.who
	}
	var page bytes.Buffer
	err := pages[f.template].ExecuteTemplate(&page, "layout", struct {
		frame
		Now      time.Time
		Who      *auth.Principal
		SignedIn bool
		Receipt  *shownReceipt
		Content  T
	}{f, v.now(), who, v.session != "", rec, content})
	w := v.w
	if err != nil {
		v.cfg.Logger.Error().Err(err).Str("page", f.template).Msg("cannot render a page of the console")
		http.Error(w, "The page cannot be rendered: see the gateway's log.", http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(cmp.Or(f.status, http.StatusOK))
	_, _ = page.WriteTo(w)
}

// assetTypes is spelled out because the system's own table may be missing or wrong.
var assetTypes = map[string]string{
	".css": "text/css; charset=utf-8", ".js": "text/javascript; charset=utf-8", ".svg": "image/svg+xml",
}

func (v *visit) asset() error {
	w, r := v.w, v.r
	name := r.PathValue("name")
	content, err := fs.ReadFile(files, "assets/"+name)
	if err != nil {
		return errNoPage
	}
	w.Header().Set("Content-Type", assetTypes[path.Ext(name)])
	w.Header().Set("Cache-Control", "no-cache")
	w.Header().Set("ETag", `"`+digest(content)+`"`)
	http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(content))
	return nil
}
