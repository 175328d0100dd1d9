// Package ops tests what operators run: the image and the Compose file, the
// alerts and the dashboard, the release archives, the demo and the web pages.
//
// The tests need the build tag system. Each is skipped, with the reason, when
// the tool that it drives (Docker, Prometheus, Chromium) is missing.
package ops
