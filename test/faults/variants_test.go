//go:build system && linux

package faults

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/peerd-net/peerd/test/cluster"
)

// The daemon has no test hooks. A variant is built from the same sources with
// one file changed through go build -overlay.

// withSettableClock adds to the wall clock the seconds that the file named by
// FAULTS_CLOCK holds, read at every call so that a test can make the clock
// jump. The monotonic clock is left alone, as when a real clock is set.
var withSettableClock = variant("clock", patch{
	pkg:  "time",
	file: "time.go",
	old:  "func Now() Time {\n\tsec, nsec, mono := runtimeNow()\n",
	new:  "func Now() Time {\n\tsec, nsec, mono := runtimeNow()\n\tsec += *clockError\n",
	addedFile: `package time

import (
	"syscall"
	"unsafe"
)

var clockError = func() *int64 {
	path, _ := syscall.Getenv("FAULTS_CLOCK")
	fd, _ := syscall.Open(path, syscall.O_RDONLY, 0)
	shared, err := syscall.Mmap(fd, 0, 8, syscall.PROT_READ, syscall.MAP_SHARED)
	if err != nil {
		panic("map FAULTS_CLOCK: " + err.Error())
	}
	return (*int64)(unsafe.Pointer(&shared[0]))
}()
`,
})

// withoutFsync acknowledges what is only in the page cache.
var withoutFsync = variant("no-fsync", patch{
	pkg:  "./internal/store/kv",
	file: "write.go",
	old:  "return syncMapped(f.MmapFile)",
	new:  "return nil",
})

// withoutConfirmation drops a copy that nobody else has confirmed.
var withoutConfirmation = variant("no-confirmation", patch{
	pkg:  "./internal/replication",
	file: "release.go",
	old:  "return held.Intersect(coveredBy(confirmed, max(needed, 1)))",
	new:  "return held",
})

// patch replaces text that occurs exactly once in a file of a package, and may
// add a file to it.
type patch struct {
	pkg, file string
	old, new  string
	addedFile string
}

// variant returns a function that gives the path of the patched binary, which
// it builds at its first call.
func variant(name string, p patch) func(*testing.T) string {
	build := sync.OnceValues(func() (string, error) {
		dir, err := os.MkdirTemp("", "peerd-overlay-")
		if err != nil {
			return "", err
		}
		defer os.RemoveAll(dir)
		overlay, err := p.writeOverlay(dir)
		if err != nil {
			return "", fmt.Errorf("make the %s variant: %w", name, err)
		}
		return cluster.Build(name, "-overlay", overlay)
	})
	return func(t *testing.T) string {
		t.Helper()
		path, err := build()
		must(t, err)
		return path
	}
}

func (p patch) writeOverlay(dir string) (string, error) {
	pkgDir, err := packageDir(p.pkg)
	if err != nil {
		return "", err
	}
	path := filepath.Join(pkgDir, p.file)
	source, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	if n := strings.Count(string(source), p.old); n != 1 {
		return "", fmt.Errorf("%s has %q %d times instead of once; update the patch to match the source", path, p.old, n)
	}
	contents := map[string]string{p.file: strings.Replace(string(source), p.old, p.new, 1)}
	if p.addedFile != "" {
		contents["added.go"] = p.addedFile
	}
	var overlay struct{ Replace map[string]string }
	overlay.Replace = make(map[string]string)
	for name, content := range contents {
		overlay.Replace[filepath.Join(pkgDir, name)] = filepath.Join(dir, name)
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			return "", err
		}
	}
	encoded, err := json.Marshal(overlay)
	if err != nil {
		return "", err
	}
	path = filepath.Join(dir, "overlay.json")
	return path, os.WriteFile(path, encoded, 0o600)
}

func packageDir(pkg string) (string, error) {
	root, err := cluster.Root()
	if err != nil {
		return "", err
	}
	out, err := exec.Command("go", "list", "-C", root, "-f", "{{.Dir}}", pkg).Output()
	if err != nil {
		return "", fmt.Errorf("find the package %s: %w", pkg, err)
	}
	return strings.TrimSpace(string(out)), nil
}
