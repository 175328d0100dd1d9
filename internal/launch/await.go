package launch

import (
	"context"
	"fmt"
	"time"
)

const (
	patience      = 45 * time.Second
	awaitInterval = 100 * time.Millisecond
)

// Await calls condition until it returns nil. If that takes too long, the error
// names what was awaited and the condition's last complaint.
func Await(ctx context.Context, what string, condition func(context.Context) error) error {
	limited, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		complaint := condition(limited)
		if complaint == nil {
			return nil
		}
		select {
		case <-time.After(awaitInterval):
		case <-limited.Done():
			if ctx.Err() != nil {
				return ctx.Err()
			}
			return fmt.Errorf("waited %s for %s: %w", patience, what, complaint)
		}
	}
}
