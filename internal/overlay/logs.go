package overlay

import (
	"context"
	"log/slog"

	"github.com/libp2p/go-libp2p/gologshim"
)

// routeLibp2pLogs sends libp2p's logs, which are global, to log.
func routeLibp2pLogs(log *slog.Logger) { gologshim.SetDefaultHandler(demoted{log.Handler()}) }

// demoted shows a library's warnings and errors at debug level and drops the
// rest. Whatever an operator should act on, the overlay reports itself.
type demoted struct{ next slog.Handler }

func (d demoted) Enabled(ctx context.Context, level slog.Level) bool {
	return level >= slog.LevelWarn && d.next.Enabled(ctx, slog.LevelDebug)
}

func (d demoted) Handle(ctx context.Context, r slog.Record) error {
	r.Level = slog.LevelDebug
	return d.next.Handle(ctx, r)
}

func (d demoted) WithAttrs(attrs []slog.Attr) slog.Handler { return demoted{d.next.WithAttrs(attrs)} }
func (d demoted) WithGroup(name string) slog.Handler       { return demoted{d.next.WithGroup(name)} }
