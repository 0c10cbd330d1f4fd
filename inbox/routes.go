package inbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/internal/declared"
)

// A route is how one receiver's entries run.
type route struct {
	handler     hookonce.Handler
	worker      *hookonce.Worker
	movedWorker *hookonce.Worker // for entries from format 1, which an old replica may still be running under a claim
	timeout     time.Duration

	inTx        bool
	connections atomic.Int64 // what its handlers hold of the half, those that hang included
}

type routes struct {
	named  map[string]*route // by a ByReceiver
	other  *route
	strict map[string]bool
}

func (rs routes) of(receiver string) *route { return cmp.Or(rs.named[receiver], rs.other) }

// share is how much of total one receiver may take. Among several, none gets the last.
func (rs routes) share(total int) int {
	if len(rs.named) > 1 {
		return max(total-1, 1)
	}
	return total
}

// workerName starts the keys of the inbox's records. It is part of the stored format.
const workerName = "inbox"

// ownName keeps apart the records of inboxes that share a store, each with a schema of its own.
// In format 1 all had the same name, so a moved entry still uses that.
func (db *database) ownName(moved bool) string {
	if moved || db.schema == "" || db.schema == defaultSchema {
		return workerName
	}
	return workerName + "." + db.schema
}

func (in *Inbox) newRoutes() (rs routes, err error) {
	rs = routes{named: map[string]*route{}, strict: map[string]bool{}}
	if rs.other, err = in.newRoute(in.config.Handler); err != nil {
		return rs, err
	}
	// In InTx(ByReceiver{…}), the names are inside the handler that all of them share.
	outer, names := in.config.Handler, in.config.Handler
	if wrapper, ok := outer.(interface{ Unwrap() hookonce.Handler }); ok {
		names = wrapper.Unwrap()
	}
	byReceiver, _ := names.(hookonce.ByReceiver)
	for name := range byReceiver {
		h := outer
		for inner, ok := h.(hookonce.ByReceiver); ok && inner[name] != nil; inner, ok = h.(hookonce.ByReceiver) {
			h = inner[name]
		}
		if rs.named[name], err = in.newRoute(h); err != nil {
			return rs, fmt.Errorf("receiver %q: %w", name, err)
		}
	}
	for _, name := range in.config.StrictOrder {
		if name = strings.TrimSpace(name); name == "" || byReceiver != nil && rs.named[name] == nil {
			return rs, fmt.Errorf("the StrictOrder has %q, which is not the name of a receiver in the Handler", name)
		}
		rs.strict[name] = true
	}
	return rs, nil
}

func (in *Inbox) newRoute(h hookonce.Handler) (_ *route, err error) {
	recorder, inTx := declared.As[hookonce.Recorder](h)
	r, half := &route{handler: h, inTx: inTx, timeout: cmp.Or(in.config.Timeout, defaultTimeout)}, in.db.Half()
	switch {
	case !inTx:
	case recorder.Store() != in.Store():
		return nil, errors.New("the Handler is the InTx of another store, so every entry would fail: give both the same store")
	case half != nil && cap(half) == 0:
		return nil, errors.New("under InTx the pool needs at least two connections, or no webhook could be stored while a handler runs")
	case in.db.IsSQLite():
		r.timeout = cmp.Or(in.config.Timeout, sqliteTxTimeout)
	}
	c := hookonce.WorkerConfig{
		Name: workerName, Store: in.store, Timeout: r.timeout, Retention: max(in.config.Keep, defaultKeep),
		Logger: slog.New(attemptLog{in}), OnResult: noteResult,
	}
	if r.movedWorker, err = hookonce.NewWorker(c); err != nil {
		return nil, err
	}
	if c.Name = in.db.ownName(false); inTx {
		r.handler = promptRecorder{recorder, max(grace, r.timeout/10)}
	} else {
		c.Store = leaseStore{in.db}
	}
	r.worker, err = hookonce.NewWorker(c)
	return r, err
}

// A promptRecorder waits only briefly for a connection or a lock, since that uses up the handler's time. The entry is then postponed.
type promptRecorder struct {
	inner hookonce.Recorder
	wait  time.Duration
}

func (p promptRecorder) Store() hookonce.Store { return p.inner.Store() }

func (p promptRecorder) HandleDelivery(ctx context.Context, d *hookonce.Delivery) error {
	return p.inner.HandleDelivery(ctx, d)
}

func (p promptRecorder) Record(ctx context.Context, a *hookonce.Attempt) (hookonce.ClaimState, error) {
	a.ClaimBy = time.Now().Add(p.wait)
	return p.inner.Record(ctx, a)
}
