package main

import (
	"fmt"
	"runtime"
	"runtime/debug"
)

// version is set by release builds, with -ldflags "-X main.version=...".
var version string

func currentVersion() string {
	if version != "" {
		return version
	}
	if build, ok := debug.ReadBuildInfo(); ok && build.Main.Version != "" {
		return build.Main.Version
	}
	return "(devel)"
}

type versionCmd struct{ jsonFlag }

func (v *versionCmd) Run(c *console) error {
	platform := runtime.GOOS + "/" + runtime.GOARCH
	if v.JSON {
		return c.printJSON(map[string]string{"version": currentVersion(), "go": runtime.Version(), "platform": platform})
	}
	_, err := fmt.Fprintln(c.out, "peerd", currentVersion(), runtime.Version(), platform)
	return err
}
