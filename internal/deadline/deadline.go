// Package deadline is [context.WithDeadline] with the timer put off until
// somebody waits on it. A request needs three deadlines, and with an in-memory
// store their timers would cost more than its signature.
package deadline

import (
	"context"
	"sync"
	"time"
)

// Context ends at its deadline, with its parent, or on Cancel.
// Call Init before anything else.
type Context struct {
	parent context.Context
	at     time.Time

	mu       sync.Mutex
	timed    context.Context // nil until Done or Err is called
	cancel   context.CancelFunc
	canceled bool
}

// Init sets the parent and the deadline, and returns c.
func (c *Context) Init(parent context.Context, at time.Time) *Context {
	c.parent, c.at = parent, at
	return c
}

// Cancel ends the context and frees its timer.
func (c *Context) Cancel() {
	c.mu.Lock()
	c.canceled = true
	cancel := c.cancel
	c.mu.Unlock()
	if cancel != nil {
		cancel()
	}
}

func (c *Context) start() context.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.timed == nil {
		c.timed, c.cancel = context.WithDeadline(c.parent, c.at)
		if c.canceled {
			c.cancel()
		}
	}
	return c.timed
}

// Deadline implements [context.Context].
func (c *Context) Deadline() (time.Time, bool) {
	if at, ok := c.parent.Deadline(); ok && at.Before(c.at) {
		return at, true
	}
	return c.at, true
}

// Done implements [context.Context].
func (c *Context) Done() <-chan struct{} { return c.start().Done() }

// Err implements [context.Context].
func (c *Context) Err() error { return c.start().Err() }

// Value implements [context.Context]. It asks the timed context once there is
// one: that is how package context attaches a child without a goroutine.
func (c *Context) Value(key any) any {
	c.mu.Lock()
	timed := c.timed
	c.mu.Unlock()
	if timed != nil {
		return timed.Value(key)
	}
	return c.parent.Value(key)
}
