package main

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"
)

// The Makefile and the Dockerfile set these through the linker: an image is built without the repository.
var stampedVersion, stampedCommit string

// version names this build, from the stamps or else from what a plain "go build" records.
func version() string {
	release, commit, modified := "dev", "unknown", ""
	if info, ok := debug.ReadBuildInfo(); ok {
		if info.Main.Version != "" && info.Main.Version != "(devel)" {
			release = info.Main.Version
		}
		for _, s := range info.Settings {
			switch {
			case s.Key == "vcs.revision":
				commit = fmt.Sprintf("%.12s", s.Value)
			case s.Key == "vcs.modified" && s.Value == "true":
				modified = "-dirty"
			}
		}
	}
	return fmt.Sprintf("%s (commit %s, %s, %s/%s)", cmp.Or(stampedVersion, release), cmp.Or(stampedCommit, commit+modified),
		runtime.Version(), runtime.GOOS, runtime.GOARCH)
}
