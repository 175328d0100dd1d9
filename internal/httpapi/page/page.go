// Package page serves the status page: static files, embedded in the binary,
// that draw what the HTTP API reports. The files hold no data, so they are
// served without a token; the page asks its visitor for one.
package page

import (
	"embed"
	"net/http"
	"path"
)

//go:embed index.html assets
var files embed.FS

// policy lets the page load its own files and call its own peer, and nothing
// else. With Trusted Types required and no policy defined, the browser refuses
// every attempt to turn a string into markup.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; " +
	"require-trusted-types-for 'script'; trusted-types 'none'"

// contentTypes is fixed because package mime consults the host, where a wrong
// entry for .js (common on Windows) would make browsers refuse the scripts.
var contentTypes = map[string]string{
	".html": "text/html; charset=utf-8",
	".css":  "text/css; charset=utf-8",
	".js":   "text/javascript; charset=utf-8",
	".svg":  "image/svg+xml",
}

// Handler serves the page at "/" and its files under "/assets/".
func Handler() http.Handler {
	return http.HandlerFunc(serve)
}

func serve(w http.ResponseWriter, r *http.Request) {
	name := path.Clean("/" + r.URL.Path)[1:]
	if name == "" {
		name = "index.html"
	}
	content, err := files.ReadFile(name)
	if err != nil {
		http.NotFound(w, r)
		return
	}
	header := w.Header()
	header.Set("Content-Type", contentTypes[path.Ext(name)])
	header.Set("Content-Security-Policy", policy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Referrer-Policy", "no-referrer")
	header.Set("Cache-Control", "no-cache") // An upgrade must not mix old files with new.
	_, _ = w.Write(content)                 // The visitor has gone; nobody is left to tell.
}
