package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/hookonce/hookonce/inbox"
	"github.com/hookonce/hookonce/internal/key"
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
		entries, err = in.Find(ctx, key.EventID(r.key))
		entries = slices.DeleteFunc(entries, func(e inbox.Entry) bool { return e.Key != r.key })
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
	queued := 0
	for entry, err := range in.List(ctx, r.filter) {
		if r.limited && r.limit > 0 && queued == r.limit {
			break
		}
		if err == nil {
			err = in.Retry(ctx, entry.Key)
		}
		switch {
		case err == nil:
			queued++
		case errors.Is(err, inbox.ErrWrongState) || errors.Is(err, inbox.ErrNotFound): // it has just changed
		default:
			return fmt.Errorf("stopped after %d entries: %w", queued, err)
		}
	}
	return r.count("queued", queued)
}
