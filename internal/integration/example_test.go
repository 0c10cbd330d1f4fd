package integration

import (
	"bytes"
	"net/http"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/event/lumeus"
	"github.com/hookonce/hookonce/hooktest"
	"github.com/hookonce/hookonce/internal/integration/servers"
)

// A service is a program that listens at $ADDR.
type service struct {
	*exec.Cmd
	url    string
	output bytes.Buffer
}

func startService(t *testing.T, program string, env ...string) *service {
	port, err := servers.FreePort()
	require.NoError(t, err)
	s := &service{Cmd: child(program), url: "http://127.0.0.1:" + port}
	s.Dir = filepath.Dir(program)
	s.Env, s.Stdout, s.Stderr = append([]string{"ADDR=127.0.0.1:" + port}, env...), &s.output, &s.output
	require.NoError(t, s.Start())
	t.Cleanup(func() {
		if kill(s.Cmd); t.Failed() {
			t.Log(&s.output)
		}
	})
	require.Eventually(t, func() bool {
		response, err := http.Get(s.url)
		return err == nil && response.Body.Close() == nil
	}, 30*time.Second, 10*time.Millisecond)
	return s
}

func (s *service) requireAcknowledges(t *testing.T, provider string, e hooktest.Event) {
	t.Helper()
	response, err := http.DefaultClient.Do(e.Request(s.url + "/webhooks/" + provider))
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	require.Equal(t, 204, response.StatusCode)
}

// buildProgram leaves out paths, so that the build cache serves a checkout in a new folder too.
func buildProgram(t *testing.T, dir string, env ...string) string {
	program := filepath.Join(t.TempDir(), "program")
	command(t, dir, env, "go", "build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w", "-o", program)
	return program
}

func TestTheInboxExampleWorksWhatItsEarlierReleasesQueued(t *testing.T) {
	t.Parallel()
	first := buildProgram(t, checkout(t, firstRelease)+"/examples/inbox", "GOWORK=off")
	second := buildProgram(t, checkout(t, riverRelease)+"/examples/inbox", "GOWORK=off")
	program := buildProgram(t, "../../examples/inbox")
	testnet := hookonce.Lumeus{Network: "testnet"}
	deposit, err := lumeus.Transfer.Decode(sample(testnet, "transfer").Delivery())
	require.NoError(t, err)

	upgrade := func(t *testing.T, b backend, history []string) {
		env := []string{
			"DATABASE_URL=" + strings.TrimPrefix(strings.TrimSuffix(b.source, servers.SQLiteSettings), "file:"),
			"LUMEO_WEBHOOK_SECRET=" + hooktest.Secret, "LUMA_WEBHOOK_SECRET=" + hooktest.Secret, "LUMEUS_WEBHOOK_SECRET=" + hooktest.Secret,
			"LUMEUS_NETWORK=testnet", "DEPOSIT_ACCOUNT=" + deposit.Data.To, "DEPOSIT_ASSET=" + deposit.Data.Asset,
		}
		deposits := 0
		start := func(program string) *service {
			s := startService(t, program, env...)
			deposits++
			for i := range deposits { // the earlier ones are duplicates
				s.requireAcknowledges(t, "lumeus", sample(testnet, "transfer").WithID(strconv.Itoa(i)))
			}
			s.requireAcknowledges(t, "lumeo", payout().WithID("payout"))
			s.requireAcknowledges(t, "luma", guest().WithID("guest"))
			return s
		}
		c, schema := b.open(t), ""
		if history[0] == second && b.kind == "postgres" {
			schema = "hookonce_inbox."
		}
		for _, released := range history {
			kill(start(released).Cmd)
		}
		// Whatever the timing, one job is still to do.
		execute(t, c, `UPDATE `+schema+`river_job SET state = 'available', finalized_at = NULL WHERE id = 1`)
		execute(t, c, `DELETE FROM deposits WHERE event_id = '0'`)
		execute(t, c, `DELETE FROM hookonce_records WHERE key LIKE 'inbox:%/0' OR key LIKE 'inbox:%' AND owner IS NOT NULL`)
		if schema != "" { // the second release left this behind when the tables that it had adopted became empty
			execute(t, c, markFormat1)
		}

		s := start(program)
		s.requireAcknowledges(t, "luma", sample(hookonce.Luma{}, "ticket.registered"))
		s.requireAcknowledges(t, "lumeus", sample(testnet, "balance.changed"))
		require.Eventually(t, func() bool { return count(t, c, schema+"hookonce_entries WHERE state <> 'handled'") == 0 }, time.Minute, 20*time.Millisecond)
		require.NoError(t, s.Process.Signal(syscall.SIGTERM))
		require.NoError(t, s.Wait(), "shutdown is graceful")

		start(program) // the next start finds the same inbox
		require.Eventually(t, func() bool { return count(t, c, "deposits") == deposits }, time.Minute, 20*time.Millisecond)
		for table, rows := range map[string]int{schema + "hookonce_entries": deposits + 4, "payouts": 1, "welcomes": 1, "badges": 1, "balances": 1} {
			assert.Equal(t, rows, count(t, c, table), table)
		}
	}
	for name, history := range map[string][]string{"first": {first, first}, "second": {second, second}, "both": {first, second}} {
		t.Run(name, func(t *testing.T) {
			eachBackend(t, sqlKinds, func(t *testing.T, b backend) { upgrade(t, b, history) })
		})
	}
}
