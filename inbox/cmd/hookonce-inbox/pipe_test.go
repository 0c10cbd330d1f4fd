package main

import (
	"bytes"
	"context"
	"database/sql"
	"io"
	"log/slog"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/hooktest"
	"github.com/hookonce/hookonce/inbox"
	"github.com/hookonce/hookonce/schemes"
	"github.com/hookonce/hookonce/store/sqlstore"
)

func TestABodyCanBePipedToSend(t *testing.T) {
	send := filepath.Join(t.TempDir(), "send.exe")
	build := exec.Command("go", "build", "-o", send, ".")
	build.Dir = "../../../examples/send"
	output, err := build.CombinedOutput()
	require.NoError(t, err, "%s", output)

	path := filepath.Join(t.TempDir(), "inbox.db")
	db, err := sql.Open("sqlite", path)
	require.NoError(t, err)
	defer db.Close()
	in, err := inbox.New(sqlstore.SQLite(db), inbox.Config{})
	require.NoError(t, err)
	require.NoError(t, in.Migrate(t.Context()))

	const body = " {\"id\": \"evt_1\",\r\n\t\"type\":\"paid\", \"note\":\"\u202eé\\u00e9\"}"
	for _, c := range []struct {
		scheme      hookonce.Scheme
		flags, shop string
	}{
		{hookonce.Lumeo{}, "-provider lumeo", ""},
		{schemes.Shopify{}, "-provider shopify -type paid -id evt_1 -header X-Shopify-Shop-Domain:a.example", "a.example"},
	} {
		stored := hooktest.NewEvent(c.scheme, hooktest.Secret, []byte(body)).WithType("paid").Delivery()
		stored.Receiver = "shop"
		require.NoError(t, in.HandleDelivery(t.Context(), stored))

		rc, err := hookonce.NewReceiver(hookonce.Config{
			Name: "laptop", Scheme: c.scheme, Secrets: []string{"other"}, Store: hookonce.NewMemoryStore(), Logger: slog.New(slog.DiscardHandler),
		})
		require.NoError(t, err)
		got := make(chan *hookonce.Delivery, 3)
		laptop := httptest.NewServer(rc.Handle(hookonce.HandlerFunc(func(_ context.Context, d *hookonce.Delivery) error {
			got <- d
			return nil
		})))
		t.Cleanup(laptop.Close)
		pipe := func(line string) (string, error) {
			var printed bytes.Buffer
			require.NoError(t, run(t.Context(), strings.Fields(line), path, &printed, io.Discard))
			cmd := exec.Command(send, strings.Fields(c.flags+" -file - -url "+laptop.URL)...)
			cmd.Stdin, cmd.Env = &printed, append(os.Environ(), "WEBHOOK_SECRET=other")
			output, err := cmd.CombinedOutput()
			return string(output), err
		}

		for _, line := range []string{"show -body -json " + stored.Key(), "list -json"} {
			output, err := pipe(line)
			require.EqualError(t, err, "exit status 1", line)
			assert.Contains(t, output, "hookonce-inbox body KEY", line)
		}
		output, err := pipe("body " + stored.Key())
		require.NoError(t, err, output)
		require.Len(t, got, 1)
		d := <-got
		assert.Equal(t, []string{"evt_1", "paid", body, c.shop}, []string{d.ID, d.Type, string(d.Body), d.Unsigned["X-Shopify-Shop-Domain"]})
	}
}
