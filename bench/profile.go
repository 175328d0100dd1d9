package main

import (
	"context"
	"fmt"
	"io"
	"math"
	"net/http"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"
)

// profile starts saving a CPU profile of each peerd for the trial's duration, if
// asked to, and returns a function that waits for them. Peer p0 takes the
// publishes, and p1 serves the replay.
func profile(ctx context.Context, c cluster, t trial) (wait func() error) {
	var group errgroup.Group
	if c, ok := c.(*peerdCluster); ok && t.Profiles != "" {
		for _, p := range c.peers {
			url := fmt.Sprintf("http://%s/debug/pprof/profile?seconds=%.0f", p.API, math.Ceil(t.Duration.Seconds()))
			path := filepath.Join(t.Profiles, fmt.Sprintf("%s-%s-%s.pprof", t.workload.name, t.label, p.Name))
			group.Go(func() error { return download(ctx, url, path) })
		}
	}
	return group.Wait
}

func download(ctx context.Context, url, path string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	if err != nil {
		return err
	}
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s: %s", url, response.Status, content)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, content, 0o644)
}
