package hookonce

import (
	"context"
	"time"

	"github.com/hookonce/hookonce/internal/logs"
)

// claimMargin keeps a claim alive through the store calls around the handler.
const claimMargin = 10 * time.Second

func (p *deduper) claimTTL() time.Duration { return p.timeout + claimMargin }

type step int

const (
	claiming step = iota
	running
	recording
)

// deadline is the whole time budget of an attempt.
func (p *deduper) deadline(a *Attempt, s step) time.Time {
	switch s {
	case claiming: // early enough to release the claim, and still answer 503 in time
		return a.received.Add(p.answerWithin / 10 * 7)
	case running:
		if end := a.claimed.Add(p.timeout); a.limit.IsZero() || end.Before(a.limit) {
			return end
		}
		return a.limit
	}
	now := time.Now()
	if left := p.answerWithin - now.Sub(a.started); left > 0 {
		return now.Add(min(max(left-p.answerWithin/5, left/3), claimMargin))
	}
	return now.Add(claimMargin) // the sender has gone, so no answer is held up
}

// bound returns the context for one step.
func (p *deduper) bound(ctx context.Context, a *Attempt, s step) (context.Context, context.CancelFunc) {
	if s != running {
		if _, neverWaits := p.store.(*memoryStore); neverWaits {
			return ctx, func() {}
		}
		ctx = logs.With(ctx, p.logger)
	}
	if s == recording {
		ctx = context.WithoutCancel(ctx)
	}
	return context.WithDeadline(ctx, p.deadline(a, s))
}
