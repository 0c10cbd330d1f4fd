package inbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/rivertype"

	"github.com/hookonce/hookonce"
)

// Run works on entries until ctx ends. Then it lets running handlers finish, and
// returns nil. It returns an error only if it cannot start. On PostgreSQL any
// number of replicas may call it, and on SQLite one process.
//
// If a process is killed, its running entries are tried again after [Config.Timeout]
// and about one minute more.
func (in *Inbox) Run(ctx context.Context) error {
	if in.config.Handler == nil {
		return errors.New("inbox: Run needs a Config.Handler")
	}
	c, err := in.db.newClient(in.riverConfig(ctx))
	if err == nil {
		err = c.Start(ctx)
	}
	if err == nil {
		<-c.Stopped()
	} else if ctx.Err() == nil {
		return explain("run", err)
	}
	return nil
}

func (in *Inbox) riverConfig(running context.Context) *river.Config {
	c, workers := &in.config, river.NewWorkers()
	holdsWriteLock := in.db.sqlite && c.inTx()
	river.AddWorker(workers, river.WorkFunc(func(ctx context.Context, j *river.Job[job]) error {
		select {
		case in.working <- struct{}{}:
			defer func() { <-in.working }()
		case <-running.Done():
		}
		if running.Err() != nil {
			return river.JobSnooze(0) // the handler has not started, so this is not an attempt
		}
		if holdsWriteLock {
			defer in.shareLock(time.Now())
		}
		return in.work(ctx, j)
	}))

	// A fetch costs more than a short handler, so a lone worker fetches several entries at a time.
	turns := 1
	if holdsWriteLock {
		turns = int(min(max(32*time.Second/c.Timeout, 1), 16))
	}
	queues := map[string]river.QueueConfig{queueName: {MaxWorkers: turns * c.Workers}}
	if c.Adopt {
		queues[river.QueueDefault] = queues[queueName]
	}
	longestRun := time.Duration(turns*len(queues))*c.Timeout + 30*time.Second

	keep := c.Keep
	if keep == hookonce.Forever {
		keep = -1
	}
	return &river.Config{
		Workers: workers, Queues: queues, RetryPolicy: backoff(c.Backoff), Logger: warningsOf(c.Logger),
		FetchOnlyKnownKinds: c.Adopt, FetchCooldown: river.FetchCooldownMin, FetchPollInterval: 250 * time.Millisecond,
		JobTimeout: longestRun, RescueStuckJobsAfter: longestRun, SoftStopTimeout: longestRun,
		CompletedJobRetentionPeriod: keep,
		// A failed entry is an acknowledged event.
		CancelledJobRetentionPeriod: -1, DiscardedJobRetentionPeriod: -1,
	}
}

// shareLock leaves SQLite's write lock free about once a second. River's own writes poll
// for it up to 100 ms apart, and would never get it between handlers that run back to back.
func (in *Inbox) shareLock(attemptBegan time.Time) {
	if in.lockHeld += time.Since(attemptBegan); in.lockHeld >= 900*time.Millisecond {
		in.lockHeld = 0
		time.Sleep(110 * time.Millisecond)
	}
}

// work makes one attempt, and tells River what follows from it.
func (in *Inbox) work(ctx context.Context, j *river.Job[job]) error {
	d := cmp.Or(j.Args.Delivery, new(hookonce.Delivery))
	if j.Attempt > in.config.MaxAttempts+spareAttempts {
		return in.giveUp(ctx, d, errors.New("the last attempts never ended: the handler may be crashing its process"))
	}
	outcome, err := in.worker.Process(ctx, d, in.config.Handler)
	_, permanent := errors.AsType[*permanentError](err)
	switch {
	case err == nil:
		return nil
	case outcome == hookonce.OutcomeInProgress: // an earlier attempt still runs, or its claim has yet to expire
		return river.JobSnooze(2 * time.Second)
	// An adopted job does not say whether it needs a handler, and of its providers only Lumeo does.
	case outcome == hookonce.OutcomeNoHandler && !permanent && !j.Args.NeedsHandler && d.Provider != "lumeo":
		return river.MetadataSet(ctx, "unhandled", "yes")
	case permanent || outcome == hookonce.OutcomeRejected || j.Attempt >= in.config.MaxAttempts:
		return in.giveUp(ctx, d, err)
	}
	return storable(err)
}

func (in *Inbox) giveUp(ctx context.Context, d *hookonce.Delivery, cause error) error {
	cause = storable(cause)
	cmp.Or(in.config.Logger, slog.Default()).ErrorContext(ctx, "webhook failed, and will not be tried again until you retry it", "key", d.Key(), "error", cause.Error())
	return river.JobCancel(cause)
}

// storable keeps only an error's text, in a form that a jsonb column takes. It
// also hides from River any of its own errors that a handler passes on.
func storable(err error) error {
	return errors.New(strings.ReplaceAll(fmt.Sprintf("%.2000s", err.Error()), "\x00", "\ufffd"))
}

// Permanent wraps a handler's error to say that another attempt would not help.
// The entry is then [Failed] at once. Permanent(nil) is nil.
//
//	return inbox.Permanent(fmt.Errorf("there is no customer %q", id))
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return &permanentError{err}
}

type permanentError struct{ error }

func (e *permanentError) Unwrap() error { return e.error }

type backoff func(attempt int) time.Duration

// NextRetry is never in the past, since River would then use a backoff of its own.
func (b backoff) NextRetry(j *rivertype.JobRow) time.Time {
	return time.Now().UTC().Add(max(b(j.Attempt), 10*time.Millisecond))
}

// warningsOf drops River's lines about normal work, which would repeat ours.
func warningsOf(logger *slog.Logger) *slog.Logger {
	return slog.New(warnings{cmp.Or(logger, slog.Default()).Handler()})
}

type warnings struct{ slog.Handler }

func (w warnings) Enabled(ctx context.Context, level slog.Level) bool {
	return level >= slog.LevelWarn && w.Handler.Enabled(ctx, level)
}
