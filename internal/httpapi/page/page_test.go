package page

import (
	"io/fs"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func get(path string) *httptest.ResponseRecorder {
	recorder := httptest.NewRecorder()
	Handler().ServeHTTP(recorder, httptest.NewRequest(http.MethodGet, path, nil))
	return recorder
}

func TestEveryFileIsServedWithItsTypeAndThePolicy(t *testing.T) {
	assets, err := fs.Glob(files, "assets/*")
	if err != nil || len(assets) == 0 {
		t.Fatalf("assets: %v, %v", assets, err)
	}
	for _, name := range append(assets, "") {
		response := get("/" + name)
		if response.Code != http.StatusOK || response.Header().Get("Content-Type") == "" {
			t.Errorf("/%s: status %d, type %q", name, response.Code, response.Header().Get("Content-Type"))
		}
		got := response.Header().Get("Content-Security-Policy")
		if !strings.Contains(got, "default-src 'none'") || strings.Contains(got, "unsafe") {
			t.Errorf("/%s: policy %q", name, got)
		}
	}
}

func TestOtherPathsAreNotFound(t *testing.T) {
	for _, path := range []string{"/assets/", "/assets/missing.js", "/assets/../page.go"} {
		if code := get(path).Code; code != http.StatusNotFound {
			t.Errorf("%s: status %d", path, code)
		}
	}
}
