package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/inbox"
	"github.com/hookonce/hookonce/store/sqlstore"
)

const hostile = "\x1b[2J\n\u009b\u202e\x7f"

// filled returns the path of an inbox in which event "ok" is handled, and "a/1" and "b" have failed.
func filled(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "my inbox?.db")
	db, err := sql.Open("sqlite", "file:"+url.PathEscape(path))
	require.NoError(t, err)
	defer db.Close()
	db.SetMaxOpenConns(1)
	in, err := inbox.New(sqlstore.SQLite(db), inbox.Config{Logger: slog.New(slog.DiscardHandler),
		Handler: hookonce.HandlerFunc(func(_ context.Context, d *hookonce.Delivery) error {
			if d.ID == "ok" {
				return nil
			}
			return inbox.Permanent(errors.New("bad " + hostile))
		})})
	require.NoError(t, err)
	require.NoError(t, in.Migrate(t.Context()))
	for id, eventType := range map[string]string{"ok": "paid", "a/1": "paid", "b": hostile} {
		d := &hookonce.Delivery{ID: id, Type: eventType, Provider: "lumeo", Receiver: "shop", Body: []byte("private\xff" + hostile)}
		require.NoError(t, in.HandleDelivery(t.Context(), d))
	}
	ctx, stop := context.WithCancel(t.Context())
	stopped := make(chan error)
	go func() { stopped <- in.Run(ctx) }()
	require.Eventually(t, func() bool {
		stats, err := in.Stats(ctx)
		return err == nil && stats.Counts[inbox.Handled]+stats.Counts[inbox.Failed] == 3
	}, time.Minute, 10*time.Millisecond)
	stop()
	require.NoError(t, <-stopped)
	return path
}

func TestCommands(t *testing.T) {
	path := filled(t)
	for _, step := range []struct{ line, want, fault string }{
		{line: "", want: `queued +0\n(?s:.*)handled +1\nunhandled +0\nfailed +2\n$`},
		{line: "LIST -state Failed -type paid -since 1h", want: `^KEY .*\nshop/lumeo/a/1 +paid +failed +1 .* bad \\u001b\[2J\\u000a.*\n$`},
		{line: "list -until 2020-01-01", want: `^KEY .*\n$`},
		{line: "list -json -limit 2", want: `^(\{.*\}\n){2}$`},
		{line: "list -json", want: `"type":"\\u001b\[2J\\n\\u009b\\u202e\\u007f"`},
		{line: "show a/1", want: `key +shop/lumeo/a/1\n`},
		{line: "show shop/lumeo/b -body", want: `body +private\\xff\\u001b`},
		{line: "show nothing", fault: "no entry has"},
		{line: "retry", fault: "either a key, or a filter"},
		{line: "retry shop/lumeo/ok", fault: "is handled"},
		{line: "retry -state handled", fault: "is handled"},
		{line: "rerun shop/lumeo/b", fault: "is failed"},
		{line: "list -state broken", fault: "there is no state"},
		{line: "list -since 01/02/2027", fault: "must be like"},
		{line: "delete -state failed", fault: "one key"},
		{line: "retry -receiver other", want: `^0 queued\n$`},
		{line: "retry -state failed -type=", fault: "-type is empty"},
		{line: "retry -state failed -limit 1", want: `^1 queued\n$`},
		{line: "retry -receiver shop -json", want: `^\{"queued":1\}\n$`},
		{line: "rerun shop/lumeo/ok", want: `^1 queued\n$`},
		{line: "delete shop/lumeo/b", want: `^1 deleted\n$`},
		{line: "status", want: `queued +2\n(?s:.*)oldest waiting +\d+s\n$`},
		{line: "-help", want: `DATABASE_URL`},
	} {
		var out strings.Builder
		err := run(t.Context(), strings.Fields(step.line), " "+path+"\n", &out)
		if step.fault != "" {
			require.ErrorContains(t, err, step.fault, step.line)
			continue
		}
		require.NoError(t, err, step.line)
		assert.Regexp(t, step.want, out.String(), step.line)
		assert.False(t, strings.ContainsAny(out.String(), "\x1b\u009b\u202e\x7f"), step.line)
		assert.Equal(t, strings.Contains(step.line, "-body"), strings.Contains(out.String(), "private"), step.line)
	}

	var out strings.Builder
	require.NoError(t, run(t.Context(), []string{"show", "ok", "-json", "-body"}, "file:"+url.PathEscape(path)+"?_txlock=immediate", &out))
	var shown struct{ Body []byte }
	require.NoError(t, json.Unmarshal([]byte(out.String()), &shown))
	assert.Equal(t, "private\xff"+hostile, string(shown.Body))
}

func TestAWrongDatabaseIsNamedAndNeverCreated(t *testing.T) {
	dir := t.TempDir()
	empty := filepath.Join(dir, "empty.db")
	require.NoError(t, os.WriteFile(empty, nil, 0o600))
	for database, fault := range map[string]string{
		"":                                  "set DATABASE_URL",
		"mysql://u:hunter2@localhost/x":     "set DATABASE_URL",
		"host=localhost password=hunter2":   "set DATABASE_URL",
		filepath.Join(dir, "typo.db"):       "no such file",
		"file:" + dir + "/typo.db?mode=rwc": "no such file",
		empty:                               "there is no inbox",
	} {
		err := run(t.Context(), nil, database, new(strings.Builder))
		require.ErrorContains(t, err, fault)
		assert.NotContains(t, err.Error(), "hunter2")
	}
	files, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Len(t, files, 1)
}
