//go:build system

package ops

import (
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// importBuilder stands in for the golang image, so that the test needs no
// registry. It imports the local toolchain and shell, with a module proxy on
// loopback that serves the local module cache.
func importBuilder(t *testing.T, tag string) {
	inCheckout := func(args ...string) string {
		cmd := exec.Command("go", args...)
		cmd.Dir, cmd.Env = checkout(t, "."), append(os.Environ(), "CGO_ENABLED=0")
		return output(t, cmd)
	}
	inCheckout("mod", "download")
	goroot, cache := inCheckout("env", "GOROOT"), inCheckout("env", "GOCACHE")
	proxy := httptest.NewServer(http.FileServer(http.Dir(filepath.Join(inCheckout("env", "GOMODCACHE"), "cache", "download"))))
	t.Cleanup(proxy.Close)

	paths := []string{"/bin/sh"}
	libraries, _ := exec.Command("ldd", "/bin/sh").Output() // Fails for a static shell, which needs none.
	paths = append(paths, regexp.MustCompile(`/\S+`).FindAllString(string(libraries), -1)...)
	for _, part := range []string{"VERSION", "go.env", "bin", "lib", "pkg", "src"} {
		paths = append(paths, filepath.Join(goroot, part))
	}
	compiled := strings.Fields(inCheckout("list", "-trimpath", "-deps", "-export", "-f", "{{.Export}}", "./cmd/peerd"))
	paths = append(paths, cacheEntries(t, cache, compiled)...)

	tar := exec.Command("tar", "--create", "--dereference", "--exclude=testdata", "--exclude=*_test.go",
		"--exclude="+filepath.Join(goroot, "src", "cmd"), "--files-from=-")
	tar.Stdin = strings.NewReader(strings.Join(paths, "\n"))
	archive, err := tar.StdoutPipe()
	check(t, err)
	check(t, tar.Start())
	environment := "ENV PATH=" + goroot + "/bin GOCACHE=" + cache + " GOPATH=/go GOTMPDIR=/ GOTOOLCHAIN=local GOSUMDB=off GOPROXY=" + proxy.URL
	load := exec.Command("docker", "import", "--change", environment, "--change", "LABEL builder="+tag, "-", tag)
	load.Stdin = archive
	output(t, load)
	// The label passes to the build stage's layers, so this removes those and nothing else.
	t.Cleanup(func() { run(t, "docker", "image", "prune", "--all", "--force", "--filter=label=builder="+tag) })
	check(t, tar.Wait())
}

// cacheEntries returns the build cache's files for the given compiled packages:
// those, and the index entries that name them. They save minutes of compiling;
// the build is the same without them.
func cacheEntries(t *testing.T, cache string, compiled []string) []string {
	wanted := map[string]bool{}
	for _, path := range compiled {
		wanted[strings.TrimSuffix(filepath.Base(path), "-d")] = true
	}
	index, err := filepath.Glob(filepath.Join(cache, "*", "*-a"))
	check(t, err)
	for _, path := range index {
		entry, _ := os.ReadFile(path) // Another build may be trimming the cache.
		if fields := strings.Fields(string(entry)); len(fields) > 2 && wanted[fields[2]] {
			compiled = append(compiled, path)
		}
	}
	return compiled
}
