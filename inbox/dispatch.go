package inbox

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/hookonce/hookonce/internal/sqldb"
)

const (
	// pollInterval is how soon a retry that is due, or another process's entry, is seen.
	pollInterval = 250 * time.Millisecond
	// gatherTime is how long a result waits for others to share its commit, while there is a backlog.
	gatherTime = time.Millisecond
	// maxHooks stops new attempts while so many calls of OnFailed are running, each of which holds a body.
	maxHooks = 100
)

// A dispatcher is one call of Run or Drain. It leases lines, starts an attempt for each, and saves
// the results, in batches. Only that call's goroutine uses it, so it needs no lock.
type dispatcher struct {
	*Inbox
	lasting context.Context // has the call's values, and does not end: handlers finish, and no answer is lost

	turns   map[string]*turn
	leases  int // so far
	running int
	spare   int  // values that it holds in the half, and has not yet given to an attempt
	suspect bool // one is running, or its result is not saved
	unsaved []result
	hooks   int // calls of OnFailed that are running

	ended     chan *attempt
	hookEnded chan struct{}
	surveyed  time.Time // zero asks for a survey now
	analyzed  int       // leases, at the last look at the tables' sizes
}

func (in *Inbox) newDispatcher(ctx context.Context) (*dispatcher, error) {
	if in.config.Handler == nil {
		return nil, errors.New("it needs a Config.Handler")
	}
	_, err := in.db.readyReceivers(ctx) // so that a missing table shows at once
	return &dispatcher{
		Inbox: in, lasting: context.WithoutCancel(ctx), turns: map[string]*turn{},
		ended: make(chan *attempt, in.config.Workers), hookEnded: make(chan struct{}),
	}, err
}

// work returns when ctx ends or a statement fails. With drain, it also returns when nothing is left to do.
func (d *dispatcher) work(ctx context.Context, drain bool) error {
	defer d.returnSpare()
	for lastBusy := time.Now(); ctx.Err() == nil; {
		d.gather()
		if err := d.save(); err != nil {
			return err
		}
		idle := d.running+d.hooks == 0
		if !idle {
			lastBusy = time.Now()
		}
		if d.bell.answer(d.markReady) || time.Since(d.surveyed) >= pollInterval || drain && idle && !d.anyReady() {
			if err := d.survey(); err != nil {
				return err
			}
			if drain && idle && !d.anyReady() && !d.surveyed.IsZero() {
				return nil
			}
		}
		switch t, n, starved := d.nextTurn(); {
		case ctx.Err() != nil:
		case t != nil:
			if err := d.start(t, n); err != nil {
				return err
			}
		case drain && idle && !starved && d.anyReady() && d.anyHung() && time.Since(lastBusy) > 2*grace: // one may be just returning
			return errors.New("entries are due, but handlers that hang hold all of their connections")
		default:
			d.wait(ctx, starved)
		}
	}
	return ctx.Err()
}

func (d *dispatcher) anyHung() bool {
	for range d.hung.Range {
		return true
	}
	return false
}

// wait returns when there may be something to do.
func (d *dispatcher) wait(ctx context.Context, starved bool) {
	d.returnSpare()
	var half chan struct{}
	if starved { // waiting in line for it keeps another inbox from taking all of it for ever
		half = d.db.Half()
	}
	rung := d.bell.rung
	if d.running == d.config.Workers {
		rung = nil
	}
	poll := time.NewTimer(time.Until(d.surveyed.Add(pollInterval)))
	defer poll.Stop()
	select {
	case a := <-d.ended:
		d.end(a)
	case <-d.hookEnded:
		d.hooks--
	case half <- struct{}{}:
		d.spare++
	case <-rung:
	case <-poll.C:
	case <-ctx.Done():
	}
}

// gather takes the attempts that have ended.
func (d *dispatcher) gather() {
	if len(d.unsaved) > 0 && d.running > len(d.ended) && d.anyReady() {
		timer := time.NewTimer(gatherTime)
		defer timer.Stop()
		for waiting := true; waiting && d.running > 0; {
			select {
			case a := <-d.ended:
				d.end(a)
			case <-timer.C:
				waiting = false
			}
		}
	}
	for len(d.ended) > 0 {
		d.end(<-d.ended)
	}
}

// finish waits for what has started, and saves its results.
func (d *dispatcher) finish() (err error) {
	for failures := 0; d.running+d.hooks > 0 || len(d.unsaved) > 0 && failures < 3; {
		var again <-chan time.Time
		if err = d.save(); err != nil {
			failures, again = failures+1, time.After(pollInterval)
		} else if d.running+d.hooks == 0 {
			break
		}
		select {
		case a := <-d.ended:
			d.end(a)
			failures = 0
		case <-d.hookEnded:
			d.hooks--
		case <-again:
		}
	}
	return err
}

// forStatement limits one of the dispatcher's writes. On SQLite, that may have to wait for a handler under InTx.
func (d *dispatcher) forStatement() (context.Context, context.CancelFunc) {
	if d.db.IsSQLite() {
		return context.WithTimeout(d.lasting, statementTimeout+d.config.Timeout)
	}
	return context.WithTimeout(d.lasting, statementTimeout)
}

// survey wakes the lines whose time has come, and finds the receivers that have ready ones.
func (d *dispatcher) survey() error {
	ctx, cancel := d.forStatement()
	defer cancel()
	more, err := d.db.wake(ctx)
	if err != nil {
		return err
	}
	receivers, err := d.db.readyReceivers(ctx)
	if err != nil {
		return err
	}
	for _, receiver := range receivers {
		d.markReady(receiver)
	}
	if d.surveyed = time.Now(); more {
		d.surveyed = time.Time{}
	}
	if d.db.IsSQLite() || d.analyzed == d.leases {
		return nil
	}
	d.analyzed = d.leases
	return d.db.Write(ctx, func(q sqldb.Querier) error {
		_, err := d.db.exec(ctx, q, `SELECT {analyze}()`)
		return err
	})
}

// start leases up to n of t's lines, and starts their attempts.
func (d *dispatcher) start(t *turn, n int) error {
	ctx, cancel := d.forStatement()
	defer cancel()
	leases, err := d.db.lease(ctx, t.receiver, t.tenant, n, t.route.timeout+leaseMargin)
	if err != nil {
		return err
	}
	d.leases++
	t.served, t.ready, t.tenant = d.leases, len(leases) == n, ""
	fromFirstTenant := len(leases) == 0
	for i := range leases {
		l := &leases[i]
		t.tenant, fromFirstTenant = max(t.tenant, l.tenant), fromFirstTenant || l.tenant == ""
		switch {
		case l.id == 0:
			d.unsaved = append(d.unsaved, l.unchanged())
		case l.isSuspect() && d.suspect: // one at a time, so that the guilty one takes no other with it
			d.unsaved = append(d.unsaved, l.postpone())
		default:
			d.begin(t, &attempt{lease: l, route: t.route})
		}
	}
	t.ready = t.ready || !fromFirstTenant
	return nil
}

func (d *dispatcher) begin(t *turn, a *attempt) {
	t.running, d.running, d.suspect = t.running+1, d.running+1, d.suspect || a.isSuspect()
	if d.usesHalf(t.route) {
		d.spare--
		t.route.connections.Add(1)
	}
	go func() {
		a.result = a.postpone() // stands if a hook calls runtime.Goexit
		defer func() { d.ended <- a }()
		a.result = d.attempt(d.lasting, a)
	}()
}

func (d *dispatcher) end(a *attempt) {
	d.turns[a.receiver].running--
	d.running--
	a.result.suspect = a.isSuspect()
	d.unsaved = append(d.unsaved, a.result)
	if !d.usesHalf(a.route) {
		return
	}
	giveBack := func() {
		a.route.connections.Add(-1)
		<-d.db.Half()
	}
	if a.late.Load() && !d.db.TakesBack() {
		d.hung.Store(a.id, true)
		go func() {
			<-a.returned
			giveBack()
			d.hung.Delete(a.id)
		}()
	} else {
		giveBack()
	}
}

// save keeps the results that it could not save. To save one again is safe, since its lease has ended then.
func (d *dispatcher) save() error {
	for len(d.unsaved) > 0 {
		batch := d.unsaved[:min(len(d.unsaved), maxBatch)]
		ctx, cancel := d.forStatement()
		report, err := d.db.release(ctx, batch)
		cancel()
		if err != nil {
			return err
		}
		for _, r := range batch {
			d.suspect = d.suspect && !r.suspect
			if slices.Contains(report, released{ready: r.Line}) {
				d.markReady(r.receiver)
			}
			if r.State == Failed && slices.Contains(report, released{saved: r.ID, token: r.Token}) {
				d.hooks++
				go func() {
					defer func() { d.hookEnded <- struct{}{} }()
					d.announceFailure(d.lasting, r.ID)
				}()
			}
		}
		d.unsaved = d.unsaved[len(batch):]
	}
	return nil
}
