package main

import (
	"cmp"
	"context"
	"fmt"
	"os"

	"github.com/hookonce/hookonce/inbox"
)

func (r *request) do(ctx context.Context, in *inbox.Inbox) error {
	one := func(change func(context.Context, string) error, done string) error {
		if err := change(ctx, r.key); err != nil {
			return err
		}
		return r.count(done, 1)
	}
	switch r.command {
	case "list":
		return r.list(ctx, in)
	case "show":
		return r.show(ctx, in)
	case "retry":
		if r.key == "" {
			return r.retryAll(ctx, in)
		}
		return one(in.Retry, "queued")
	case "rerun":
		return one(in.Rerun, "queued")
	case "delete":
		return one(in.Delete, "deleted")
	}
	stats, err := in.Stats(ctx)
	if err != nil {
		return err
	}
	return r.stats(stats)
}

func (r *request) list(ctx context.Context, in *inbox.Inbox) error {
	table, n := r.entryTable(), 0
	for entry, err := range in.List(ctx, r.filter) {
		if err != nil {
			return err
		}
		if n++; n > r.limit && r.limit > 0 {
			defer fmt.Fprintf(os.Stderr, "These are the newest %d. For all of them, add -limit 0.\n", r.limit)
			break
		}
		if err := r.entryRow(table, entry); err != nil {
			return err
		}
	}
	return table.Flush()
}

// show takes its argument as an event id first, since an id can hold slashes too.
func (r *request) show(ctx context.Context, in *inbox.Inbox) error {
	entries, err := in.Find(ctx, r.key)
	if err == nil && len(entries) == 0 {
		for entry, err := range in.List(ctx, inbox.Filter{Key: r.key}) {
			if err != nil {
				return err
			}
			entries = append(entries, entry)
		}
	}
	if err != nil {
		return err
	}
	if len(entries) == 0 {
		return fmt.Errorf("no entry has the key or event id %q", r.key)
	}
	for _, entry := range entries {
		if err := r.entry(entry); err != nil {
			return err
		}
	}
	return nil
}

func (r *request) retryAll(ctx context.Context, in *inbox.Inbox) error {
	r.filter.State = cmp.Or(r.filter.State, inbox.Failed)
	queued, err := r.retryOldest(ctx, in)
	if err != nil {
		return fmt.Errorf("stopped after %d entries: %w", queued, err)
	}
	return r.count("queued", queued)
}

// retryOldest keeps to -limit, if it was given. It takes the oldest entries, so that history runs forwards.
func (r *request) retryOldest(ctx context.Context, in *inbox.Inbox) (queued int, err error) {
	if !r.limited || r.limit == 0 {
		return in.RetryAll(ctx, r.filter)
	}
	var keys []string
	for entry, err := range in.List(ctx, r.filter) {
		if err != nil {
			return 0, err
		}
		keys = append(keys, entry.Key)
	}
	for i := len(keys) - 1; i >= 0 && queued < r.limit && err == nil; i-- {
		var n int
		r.filter.Key = keys[i]
		n, err = in.RetryAll(ctx, r.filter)
		queued += n
	}
	return queued, err
}
