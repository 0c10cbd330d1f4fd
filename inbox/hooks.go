package inbox

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"runtime/debug"
	"time"
)

// announceFailure logs an entry that has been saved as failed, and calls OnFailed. It waits for that no longer than for a handler.
func (in *Inbox) announceFailure(ctx context.Context, id int64) {
	limit := cmp.Or(in.config.Timeout, defaultTimeout) + statementTimeout
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for e, err := range in.List(ctx, Filter{id: id, State: Failed, NoBody: in.config.OnFailed == nil}) {
		if err != nil {
			in.logger().ErrorContext(ctx, "a webhook has failed, and the inbox could not read its entry", "error", err.Error())
			return
		}
		in.logger().ErrorContext(ctx, "webhook failed, and will not be tried again until you retry it", "key", e.Key, "error", e.LastError)
		if in.config.OnFailed != nil {
			in.callHook(ctx, "OnFailed", limit+grace, func() { in.config.OnFailed(ctx, e) })
		}
	}
}

// callHook leaves a hook behind if it hangs, as it would a handler.
func (in *Inbox) callHook(ctx context.Context, hook string, limit time.Duration, call func()) {
	returned := make(chan struct{})
	go func() {
		defer close(returned)
		in.protect(ctx, hook, call)
	}()
	if !finishes(returned, limit) {
		in.logger().ErrorContext(ctx, "a hook of the inbox was left behind, because it did not return", "hook", hook)
	}
}

// protect keeps a panic in one of the user's hooks from stopping the inbox.
func (in *Inbox) protect(ctx context.Context, hook string, call func()) {
	defer func() {
		if value := recover(); value != nil {
			in.logger().ErrorContext(ctx, "a hook of the inbox panicked", "hook", hook, "panic", fmt.Sprint(value), "stack", string(debug.Stack()))
		}
	}()
	call()
}

// attemptLog adds the entry's key to the worker's lines. It drops the line
// about an attempt that was left behind, and the later warnings that a type has no handler.
type attemptLog struct{ in *Inbox }

func (l attemptLog) Enabled(ctx context.Context, level slog.Level) bool {
	a, ok := ctx.Value(attemptKey{}).(*attempt)
	dropped := ok && (a.late.Load() || a.misses > 0 && level == slog.LevelWarn)
	return !dropped && l.in.logger().Enabled(ctx, level)
}

func (l attemptLog) Handle(ctx context.Context, r slog.Record) error {
	if a, ok := ctx.Value(attemptKey{}).(*attempt); ok {
		r = r.Clone()
		r.AddAttrs(slog.String("key", a.key), slog.Int("attempt", a.attempts+1))
	}
	return l.in.logger().Handler().Handle(ctx, r)
}

func (l attemptLog) WithAttrs(attrs []slog.Attr) slog.Handler {
	return l.in.logger().Handler().WithAttrs(attrs)
}

func (l attemptLog) WithGroup(name string) slog.Handler {
	return l.in.logger().Handler().WithGroup(name)
}
