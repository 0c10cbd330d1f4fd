package inboxui

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/hookonce/hookonce/inbox"
)

// An action changes the entries that match a search, which may be one key.
type action struct {
	Name, Verb string
	Effect     string
	done       string
	count      func(inbox.Matches) int
	apply      func(*inbox.Inbox, context.Context, inbox.Filter) (int, error)
}

func actionCalled(name string) (action, bool) {
	a, ok := map[string]action{
		"retry": {
			name, "Retry", "Each is queued to run now, with all of its attempts. Work that is running or has succeeded is left alone.",
			"Queued %s to be tried again.", func(m inbox.Matches) int { return m.Retryable }, (*inbox.Inbox).RetryAll,
		},
		"rerun": {
			name, "Rerun", "The handler has already done its work, and will do it a second time. A payment could be made twice, or a mail sent twice.",
			"Queued %s to run a second time.", func(m inbox.Matches) int { return m.Rerunnable }, (*inbox.Inbox).RerunAll,
		},
		"delete": {
			name, "Delete", "This cannot be undone. An event that has not been handled never will be, even if its provider sends it again.",
			"Deleted %s.", func(m inbox.Matches) int { return m.All }, (*inbox.Inbox).DeleteAll,
		},
	}[name]
	return a, ok
}

var (
	errMayNotChange = fault{http.StatusForbidden, "You may not change anything here."}
	errNoAction     = fault{http.StatusBadRequest, "This needs an action, and an entry or a search to apply it to."}
)

type confirmation struct {
	action
	Count  int
	Before string // entries that come after this time are not touched
	Stale  bool   // the count has grown since it was shown
}

// confirm shows what an action would do, and to how many.
func (v *visit) confirm(status int, name string) error {
	if !v.Access.Change {
		return errMayNotChange
	}
	now := time.Now()
	a, _, n, err := v.plan(name, now)
	if err != nil {
		return err
	}
	return v.render(status, "confirm", confirmation{a, n, now.UTC().Format(time.RFC3339Nano), status == http.StatusConflict})
}

func (v *visit) plan(name string, before time.Time) (a action, f inbox.Filter, n int, err error) {
	a, known := actionCalled(name)
	if f = v.Search.filter; !known || f == (inbox.Filter{NoBody: true}) || v.Search.Has("q") {
		return a, f, 0, errNoAction
	}
	if f.Key == "" && (f.Until.IsZero() || before.Before(f.Until)) {
		f.Until = before
	}
	if name == "rerun" { // a form that is sent twice must not repeat the work twice
		f.FinishedUntil = before
	}
	matches, err := v.in.Count(v.r.Context(), f)
	return a, f, a.count(matches), err
}

// act is the only place that changes anything.
func (v *visit) act() (err error) {
	if !v.Access.Change {
		return errMayNotChange
	}
	if err := v.origins.Check(v.r); err != nil {
		return fault{http.StatusForbidden, "This form was sent from another site, so nothing was changed."}
	}
	v.r.Body = http.MaxBytesReader(v.w, v.r.Body, 64<<10)
	if v.Search, err = readSearch(v.r.URL.Query()); err != nil {
		return err
	}
	name := v.r.PostFormValue("action")
	if change, ok := map[string]func(context.Context, string) error{"pause": v.in.Pause, "resume": v.in.Resume}[name]; ok && v.r.PostForm.Has("receiver") {
		receiver := v.r.PostForm.Get("receiver")
		if err := v.log(name, change(v.r.Context(), receiver), "receiver", cmp.Or(receiver, "(all)")); err != nil {
			return err
		}
		return v.redirect(link("did", name))
	}

	before, err := readTime(v.r.PostFormValue("before"))
	if err != nil {
		return err
	}
	a, f, n, err := v.plan(name, cmp.Or(before, time.Now()))
	if err != nil {
		return err
	}
	if shown, _ := strconv.Atoi(v.r.PostFormValue("count")); n > shown {
		return v.confirm(http.StatusConflict, name)
	}
	n, err = a.apply(v.in, context.WithoutCancel(v.r.Context()), f) // a closed tab must not leave it half done
	if err := v.log(name, err, "entries", n, "search", v.Search.Encode()); err != nil {
		return fmt.Errorf("it stopped after %s: %w", count(n, "entry", "entries"), err)
	}
	if name == "delete" {
		v.Search.Del("key")
	}
	return v.redirect(v.Search.With("did", name, "n", strconv.Itoa(n)))
}

func (v *visit) log(name string, err error, args ...any) error {
	level := slog.LevelInfo
	if args = append([]any{"action", name, "from", v.r.RemoteAddr}, args...); err != nil {
		level, args = slog.LevelError, append(args, "error", err.Error())
	}
	cmp.Or(v.Logger, slog.Default()).Log(v.r.Context(), level, "the inbox was changed from its page", args...)
	return err
}

// notice takes no words from the address, so that a link cannot make the page say anything else.
func notice(query url.Values) string {
	n, _ := strconv.Atoi(query.Get("n"))
	switch a, ok := actionCalled(query.Get("did")); {
	case ok && n <= 0:
		return "Nothing was changed, because no entry was in a state for that any more."
	case ok:
		return fmt.Sprintf(a.done, count(n, "entry", "entries"))
	}
	return map[string]string{"pause": "Paused. New events are still stored, and they wait.", "resume": "That pause is lifted."}[query.Get("did")]
}
