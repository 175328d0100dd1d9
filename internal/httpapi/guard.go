package httpapi

import (
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/peerd-net/peerd/api"
)

// access is what a route needs, and what a request has.
type access int

const (
	public access = iota
	readOnly
	full
)

// guard decides who may call. With a token, the token decides. Without one,
// anything on this machine may call, except web pages that were not allowed.
type guard struct {
	token, readToken secret
	origins          map[string]bool
	listenHost       string
}

// secret is the hash of a token, so that comparing takes constant time. Nil matches nothing.
type secret []byte

func newSecret(token string) secret {
	if token == "" {
		return nil
	}
	sum := sha256.Sum256([]byte(token))
	return sum[:]
}

func (s secret) matches(token string) bool {
	return s != nil && subtle.ConstantTimeCompare(s, newSecret(token)) == 1
}

func newGuard(cfg Config) (*guard, error) {
	if cfg.Token != "" && cfg.Token == cfg.ReadToken {
		return nil, errors.New("--api-read-token equals --api-token, so readers could also write; choose another")
	}
	g := &guard{token: newSecret(cfg.Token), readToken: newSecret(cfg.ReadToken), origins: map[string]bool{}, listenHost: hostOf(cfg.Listen)}
	for _, page := range cfg.AllowOrigins {
		origin, ok := originOf(page)
		switch {
		case page == "*" && cfg.Token == "":
			return nil, errors.New("--allow-origin * would let every web page use this peer; name the pages, or set --api-token")
		case page == "*":
			origin = page
		case !ok:
			return nil, fmt.Errorf("--allow-origin %q is not the origin of a web page; write its scheme and host, such as https://app.example.com or http://localhost:8080", page)
		}
		g.origins[origin] = true
	}
	return g, nil
}

// originOf returns the Origin header that a browser sends for a page.
func originOf(page string) (string, bool) {
	u, err := url.Parse(strings.TrimSpace(page))
	if err != nil || u.Scheme == "" || u.Host == "" || strings.Contains(u.Host, "*") {
		return "", false
	}
	host := strings.ToLower(u.Host)
	if u.Scheme == "http" && u.Port() == "80" || u.Scheme == "https" && u.Port() == "443" {
		host = strings.TrimSuffix(host, ":"+u.Port())
	}
	return u.Scheme + "://" + host, true
}

func hostOf(hostPort string) string {
	return strings.TrimSuffix(strings.ToLower((&url.URL{Host: hostPort}).Hostname()), ".")
}

// shareWith lets an allowed page see the answer, and reports whether it is one.
func (g *guard) shareWith(w http.ResponseWriter, r *http.Request) bool {
	origin := r.Header.Get("Origin")
	if origin == "" {
		return false
	}
	w.Header().Add("Vary", "Origin")
	if !g.origins[origin] && !g.origins["*"] {
		return false
	}
	w.Header().Set("Access-Control-Allow-Origin", origin)
	w.Header().Set("Access-Control-Expose-Headers", "Retry-After, "+api.BackupSizeHeader)
	return true
}

func isPreflight(r *http.Request) bool {
	return r.Method == http.MethodOptions && r.Header.Get("Access-Control-Request-Method") != ""
}

func (g *guard) preflight(w http.ResponseWriter, r *http.Request) error {
	if !g.shareWith(w, r) {
		return foreignPage(r)
	}
	header := w.Header()
	header.Set("Access-Control-Allow-Methods", "GET, POST, PUT, DELETE")
	header.Set("Access-Control-Allow-Headers", r.Header.Get("Access-Control-Request-Headers"))
	header.Set("Access-Control-Allow-Private-Network", "true")
	header.Set("Access-Control-Max-Age", "600")
	w.WriteHeader(http.StatusNoContent)
	return nil
}

// admit returns the access that a request has, if that is at least need.
func (g *guard) admit(w http.ResponseWriter, r *http.Request, urlToken string, need access) (access, error) {
	allowedPage := g.shareWith(w, r)
	var token string
	if scheme, rest, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		token = strings.TrimSpace(rest)
	}
	switch {
	case g.token.matches(token):
		return full, nil
	case g.readToken.matches(token), token == "" && g.readToken.matchesURL(urlToken):
		if need == full {
			return public, errReadOnly
		}
		return readOnly, nil
	case g.token == nil:
		return full, g.checkBrowser(r, allowedPage, need)
	case need == public:
		return public, nil
	}
	w.Header().Set("WWW-Authenticate", `Bearer realm="peerd"`)
	switch {
	case token != "":
		return public, api.Errorf(api.CodeUnauthorized, "the token is wrong; use this peer's --api-token or --api-read-token")
	case urlToken != "":
		return public, api.Errorf(api.CodeUnauthorized, "access_token is not this peer's --api-read-token, the only one accepted in a URL; send the full token as Authorization: Bearer TOKEN")
	default:
		return public, api.Errorf(api.CodeUnauthorized, "this peer needs a token; send Authorization: Bearer TOKEN, or give commands --api-token")
	}
}

// matchesURL forgives the unescaped "+" of a base64 token, which arrives as a space.
func (s secret) matchesURL(token string) bool {
	return s.matches(token) || s.matches(strings.ReplaceAll(token, " ", "+"))
}

var errReadOnly = api.Errorf(api.CodeForbidden, "the read token does not allow this; use this peer's --api-token")

// checkBrowser keeps web pages from using a visitor's peer: directly, or by
// pointing a name of their own at the loopback address.
func (g *guard) checkBrowser(r *http.Request, allowedPage bool, need access) error {
	host := hostOf(r.Host)
	if host != g.listenHost && host != "" && host != "localhost" && !net.ParseIP(host).IsLoopback() {
		return api.Errorf(api.CodeForbidden, "the Host %.80q is not this machine; use localhost or 127.0.0.1, or give the peer an --api-token", r.Host)
	}
	origin, site := r.Header.Get("Origin"), r.Header.Get("Sec-Fetch-Site")
	switch {
	case allowedPage:
	case origin != "":
		if !strings.EqualFold(origin, "http://"+r.Host) {
			return foreignPage(r)
		}
	case site != "" && site != "same-origin" && site != "none" && need != public:
		return foreignPage(r) // Images, scripts and links carry no Origin.
	}
	return nil
}

func foreignPage(r *http.Request) error {
	if origin := r.Header.Get("Origin"); origin != "" {
		return api.Errorf(api.CodeForbidden, "pages at %.200q may not use this peer; start it with --allow-origin for them", origin)
	}
	return api.Errorf(api.CodeForbidden, "this request came from another site's page; enter the address yourself, or start the peer with --allow-origin and use fetch")
}
