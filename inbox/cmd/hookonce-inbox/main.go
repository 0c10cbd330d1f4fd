// Command hookonce-inbox shows the entries of an inbox, and runs them again.
// Run it with -help for its commands.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"time"

	"github.com/hookonce/hookonce/inbox"
)

const usage = `hookonce-inbox shows the entries of an inbox, and runs them again.
DATABASE_URL must be a postgres:// URL or the path of a SQLite file.

  hookonce-inbox [status]          counts by state, and the age of the oldest waiting entry
  hookonce-inbox list [filter]     the newest entries
  hookonce-inbox show KEY-OR-ID    one entry, or all entries of an event
  hookonce-inbox retry KEY         runs an entry that has not succeeded
  hookonce-inbox retry filter      the same for all that match; without -state, the failed ones
  hookonce-inbox rerun KEY         runs a handled entry again, which repeats its effect
  hookonce-inbox delete KEY        removes an entry for good

A filter is any of -state, -receiver, -tenant, -type, -since and -until.

`

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, os.Args[1:], os.Getenv("DATABASE_URL"), os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "hookonce-inbox:", escape(err.Error()))
		os.Exit(1)
	}
}

// A request is a command line.
type request struct {
	command, key string
	filter       inbox.Filter
	limit        int
	limited      bool // -limit was given
	schema       string
	printer
}

func run(ctx context.Context, args []string, database string, out io.Writer) error {
	r, err := parse(args, out)
	if errors.Is(err, flag.ErrHelp) {
		return nil
	} else if err != nil {
		return err
	}
	in, closeDatabase, err := open(ctx, database, r.schema)
	if err != nil {
		return err
	}
	defer closeDatabase()
	return r.do(ctx, in)
}

func parse(args []string, out io.Writer) (*request, error) {
	r, flags := &request{printer: printer{out: out}}, flag.NewFlagSet("", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.StringVar((*string)(&r.filter.State), "state", "", fmt.Sprint("one of ", inbox.States()))
	flags.StringVar(&r.filter.Receiver, "receiver", "", "the receiver's name")
	flags.StringVar(&r.filter.Tenant, "tenant", "", "the tenant")
	flags.StringVar(&r.filter.Type, "type", "", "the event's type")
	flags.Func("since", "a time such as 2027-01-02 or 2027-01-02T15:04:05Z, or an age such as 2h; UTC unless it says otherwise", timeFlag(&r.filter.Since))
	flags.Func("until", "like -since", timeFlag(&r.filter.Until))
	flags.IntVar(&r.limit, "limit", 50, "the most entries for list, and if given, for retry; 0 for all")
	flags.StringVar(&r.schema, "schema", "", "the inbox's PostgreSQL schema, if not hookonce_inbox")
	flags.BoolVar(&r.json, "json", false, "print one JSON object on each line")
	flags.BoolVar(&r.body, "body", false, "also print the body, which can hold personal data; in JSON it is base64")

	var words []string
	for len(args) > 0 { // flags may stand before and after the words
		if err := flags.Parse(args); errors.Is(err, flag.ErrHelp) {
			_, _ = io.WriteString(out, usage)
			flags.SetOutput(out)
			flags.PrintDefaults()
			return nil, err
		} else if err != nil {
			return nil, fmt.Errorf("%w: see -help", err)
		}
		if args = flags.Args(); len(args) > 0 {
			words, args = append(words, strings.TrimSpace(args[0])), args[1:]
		}
	}
	var fault error
	flags.Visit(func(f *flag.Flag) {
		r.limited = r.limited || f.Name == "limit"
		if _, isText := f.Value.(flag.Getter); isText && strings.TrimSpace(f.Value.String()) == "" { // as from a variable that is not set
			fault = fmt.Errorf("-%s is empty, and would match every entry", f.Name)
		}
	})
	if fault != nil {
		return nil, fault
	}
	if len(words) > 2 {
		return nil, fmt.Errorf("unexpected argument %q: see -help", words[2])
	}
	words = append(words, "", "")
	r.command, r.key = strings.ToLower(words[0]), words[1]
	return r, r.check()
}

// check refuses a key or a filter that the command would ignore.
func (r *request) check() error {
	hasKey, hasFilter := r.key != "", r.filter != inbox.Filter{}
	var ok bool
	var takes string
	switch r.command {
	case "", "status":
		ok, takes = !hasKey && !hasFilter, "no key and no filter"
	case "list":
		ok, takes = !hasKey && (r.json || !r.body) && r.limit >= 0, "a filter and no key, a -limit of 0 or more, and -body only with -json"
	case "retry":
		if state := inbox.State(strings.ToLower(strings.TrimSpace(string(r.filter.State)))); state == inbox.Handled || state == inbox.Running {
			return fmt.Errorf("an entry that is %s cannot be retried: see -help", state)
		}
		ok, takes = hasKey != hasFilter && r.limit >= 0, "either a key, or a filter such as -state failed"
	case "show", "rerun", "delete":
		ok, takes = hasKey && !hasFilter, "one key and no filter"
	default:
		return fmt.Errorf("there is no command %q: see -help", r.command)
	}
	if !ok {
		return fmt.Errorf("this command takes %s: see -help", takes)
	}
	return nil
}

func timeFlag(t *time.Time) func(string) error {
	return func(text string) error {
		text = strings.TrimSpace(text)
		if age, err := time.ParseDuration(strings.ToLower(text)); err == nil {
			*t = time.Now().Add(-age.Abs())
			return nil
		}
		for _, layout := range []string{time.RFC3339, time.DateTime, time.DateOnly} {
			if parsed, err := time.Parse(layout, strings.ToUpper(text)); err == nil {
				*t = parsed
				return nil
			}
		}
		return errors.New("it must be like 2027-01-02, 2027-01-02T15:04:05Z or 48h")
	}
}
