package sqldb

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/hookonce/hookonce"
)

// A queue groups calls that arrive while a write is running into the next write.
// Under overload it finishes started work first, and drops what could not finish.
type queue struct {
	lanes    func() int    // how many writes may run at once, when full batches are waiting
	stall    time.Duration // if not zero, a write that takes this long stops holding up the others
	maxBatch int

	mu      sync.Mutex
	running int
	waiting []*call // in the order of arrival
}

// A kind is a sort of write that calls can share.
type kind struct {
	// urgent calls finish work that has started, and go before all others.
	urgent bool
	// write is nil for a turn, in which the caller writes by itself.
	write func(ctx context.Context, calls []*call) error

	// The cost of a write may be per row or per commit, so the size of a batch is learned.
	// The queue's mutex guards these.
	size          int
	lone, perCall time.Duration // the time of a write with one call, and what each further call adds
}

var errNotStarted = fmt.Errorf("%w: the store was too busy to start in time", hookonce.ErrNotClaimed)

// batchTime is how long a batch should take, so that an urgent call never waits much longer.
const batchTime = 100 * time.Millisecond

type call struct {
	ctx              context.Context
	kind             *kind
	event, signature hookonce.Record
	item             any           // for an [Intake]
	subject          string        // for InTx, the line whose lock to wait for
	timeout          time.Duration // for InTx, how long its transaction may be idle
	undoIfLate       bool          // nobody else has this owner, and the caller takes an error to mean "not claimed"

	// A write sets these.
	verdict hookonce.ClaimState
	again   bool // the write left the call for another one
	alone   bool // the call must not share a write

	turnedAway bool // InTx gave up waiting for the subject

	startBy time.Time
	batch   *batch // nil while the call waits
	gone    bool   // the caller has returned
	err     error
	done    chan struct{}
}

type batch struct {
	calls   []*call
	present int // callers that still wait for it
	cancel  context.CancelFunc
}

// startBy leaves a call that has waited in line the last part of its time in which to finish.
// Without that, overload would start every call just before its deadline.
func startBy(deadline time.Time) time.Time { return deadline.Add(-time.Until(deadline) / 7) }

// do returns when c is written, or has its turn. After a turn the caller must call leaveLane.
func (q *queue) do(c *call) error {
	if err := c.ctx.Err(); err != nil {
		return fmt.Errorf("%w: %w", errNotStarted, err)
	}
	q.mu.Lock()
	if q.running == 0 { // a lone caller waits for nobody
		q.running++
		q.mu.Unlock()
		if c.kind.write == nil {
			return nil
		}
		return q.write(c.ctx, []*call{c}, func(error) {})
	}
	if deadline, ok := c.ctx.Deadline(); ok && !c.kind.urgent {
		c.startBy = startBy(deadline)
	}
	c.done = make(chan struct{})
	q.waiting = append(q.waiting, c)
	q.dispatch()
	q.mu.Unlock()

	select {
	case <-c.done:
		return c.err
	case <-c.ctx.Done():
		return q.abandon(c)
	}
}

// abandon lets a batch go on for its other callers. The last one stops it, and waits until it has.
func (q *queue) abandon(c *call) error {
	q.mu.Lock()
	select {
	case <-c.done:
		q.mu.Unlock()
		return c.err
	default:
	}
	c.gone = true
	b := c.batch
	if b == nil {
		q.waiting = slices.DeleteFunc(q.waiting, func(other *call) bool { return other == c })
		q.mu.Unlock()
		if c.alone { // it has been in a batch, which may have committed
			return c.ctx.Err()
		}
		return fmt.Errorf("%w: %w", errNotStarted, c.ctx.Err())
	}
	b.present--
	last := b.present == 0
	q.mu.Unlock()
	if last {
		b.cancel()
		<-c.done
	}
	return c.ctx.Err()
}

func (q *queue) leaveLane() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.running--
	q.dispatch()
}

// dispatch starts what can start. The caller holds the mutex.
func (q *queue) dispatch() {
	for len(q.waiting) > 0 {
		first := q.waiting[max(slices.IndexFunc(q.waiting, func(c *call) bool { return c.kind.urgent }), 0)]
		if q.running > 0 && (len(q.waiting) < 2*max(first.kind.size, 1) || q.running >= q.lanes()) {
			return
		}
		switch calls := q.take(first.kind); {
		case len(calls) == 0:
		case first.kind.write == nil:
			q.running++
			close(calls[0].done)
		default:
			q.running++
			q.start(calls)
		}
	}
}

// take removes the next batch of a kind from the line, and fails the calls that are too late.
func (q *queue) take(k *kind) (calls []*call) {
	now, full := time.Now(), false
	q.waiting = slices.DeleteFunc(q.waiting, func(c *call) bool {
		switch {
		case full || c.kind != k:
			return false
		case !c.startBy.IsZero() && now.After(c.startBy):
			c.err = errNotStarted
			close(c.done)
			return true
		case len(calls) > 0 && (c.alone || slices.ContainsFunc(calls, c.sharesRow)):
			return false
		}
		calls = append(calls, c)
		full = c.alone || len(calls) >= k.size
		return true
	})
	return calls
}

// sharesRow matters because one statement cannot write a row twice.
func (c *call) sharesRow(other *call) bool {
	return c.event.Key == other.event.Key || c.signature.Key != "" && c.signature.Key == other.signature.Key
}

// start writes a batch on a goroutine of its own, so that each caller can leave when its context ends.
func (q *queue) start(calls []*call) {
	ctx, cancel := batchContext(calls)
	b := &batch{calls: calls, present: len(calls), cancel: cancel}
	for _, c := range calls {
		c.batch, c.again = b, false
	}
	go func() {
		defer cancel()
		_ = q.write(ctx, calls, func(err error) { q.deliver(b, err) })
	}()
}

// batchContext lasts as long as the longest of the callers' contexts.
func batchContext(calls []*call) (context.Context, context.CancelFunc) {
	values, latest := context.WithoutCancel(calls[0].ctx), time.Time{}
	for _, c := range calls {
		deadline, ok := c.ctx.Deadline()
		if !ok {
			return context.WithCancel(values)
		}
		if deadline.After(latest) {
			latest = deadline
		}
	}
	return context.WithDeadline(values, latest)
}

// write runs in a lane that the caller has entered, and leaves it. It calls deliver with the mutex held.
func (q *queue) write(ctx context.Context, calls []*call, deliver func(error)) (err error) {
	k, began := calls[0].kind, time.Now()
	var watchdog *time.Timer
	if q.stall > 0 {
		watchdog = time.AfterFunc(q.stall, q.leaveLane)
	}
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("the driver panicked: %v", value)
		}
		q.mu.Lock()
		defer q.mu.Unlock()
		if err == nil || ctx.Err() != nil {
			k.learn(len(calls), time.Since(began), q.maxBatch)
		}
		deliver(err)
		if watchdog == nil || watchdog.Stop() {
			q.running--
		}
		q.dispatch()
	}()
	return k.write(ctx, calls)
}

func (k *kind) learn(calls int, took time.Duration, maxBatch int) {
	if calls == 1 {
		// The estimate fades, so that a larger batch is tried again some time.
		k.lone, k.perCall = took, min(cmp.Or(k.perCall, took), took)/8*7
	} else {
		k.lone = min(k.lone, took)
		k.perCall = (took - k.lone) / time.Duration(calls-1)
	}
	k.size = min(1+int(batchTime/(k.perCall+1)), max(k.size, 4*calls), maxBatch)
}

// deliver answers a batch's callers. After a shared write has failed each tries
// again alone, so that one caller's bad input fails no other.
func (q *queue) deliver(b *batch, err error) {
	var again []*call
	for _, c := range b.calls {
		if err != nil && len(b.calls) > 1 {
			c.again, c.alone, c.startBy = true, true, time.Time{}
		}
		if c.again && !c.gone {
			c.batch, again = nil, append(again, c)
			continue
		}
		c.err = err
		close(c.done)
	}
	q.waiting = slices.Insert(q.waiting, 0, again...)
}
