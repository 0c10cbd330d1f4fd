// Package logs carries a logger to a store, and limits the lines that strangers can cause.
package logs

import (
	"cmp"
	"context"
	"log/slog"
)

type loggerKey struct{}

// With tells a store where to report a fault that is not the caller's.
func With(ctx context.Context, logger *slog.Logger) context.Context {
	return context.WithValue(ctx, loggerKey{}, logger)
}

// From returns what With was given, or the default.
func From(ctx context.Context) *slog.Logger {
	logger, _ := ctx.Value(loggerKey{}).(*slog.Logger)
	return cmp.Or(logger, slog.Default())
}
