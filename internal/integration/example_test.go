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

func TestTheInboxExampleWorksWhatItsFirstReleaseQueued(t *testing.T) {
	program, released := filepath.Join(t.TempDir(), "inbox"), filepath.Join(t.TempDir(), "released")
	command(t, filepath.Join(checkout(t, firstRelease), "examples", "inbox"), []string{"GOWORK=off"}, "go", "build", "-o", released)
	command(t, "../../examples/inbox", nil, "go", "build", "-o", program)
	testnet := hookonce.Lumeus{Network: "testnet"}
	deposit, err := lumeus.Transfer.Decode(sample(testnet, "transfer").Delivery())
	require.NoError(t, err)

	eachBackend(t, sqlKinds, func(t *testing.T, b backend) {
		env := []string{
			"DATABASE_URL=" + strings.TrimPrefix(strings.TrimSuffix(b.source, servers.SQLiteSettings), "file:"),
			"LUMEO_WEBHOOK_SECRET=" + hooktest.Secret, "LUMA_WEBHOOK_SECRET=" + hooktest.Secret, "LUMEUS_WEBHOOK_SECRET=" + hooktest.Secret,
			"LUMEUS_NETWORK=testnet", "DEPOSIT_ACCOUNT=" + deposit.Data.To, "DEPOSIT_ASSET=" + deposit.Data.Asset,
		}
		const kills = 5
		for i := range kills {
			s := startService(t, map[bool]string{true: released, false: program}[i < 3], env...)
			for j := range i + 1 { // the earlier ones are duplicates
				s.requireAcknowledges(t, "lumeus", sample(testnet, "transfer").WithID(strconv.Itoa(j)))
			}
			kill(s.Cmd)
		}
		c := b.open(t)
		assert.Equal(t, kills, count(t, c, "river_job"))
		// River rescues a job that was killed in mid-run after two minutes: skip the wait.
		execute(t, c, `UPDATE river_job SET state = 'available' WHERE state = 'running'`)
		// Whatever the timing, one of the first release's jobs is still to do.
		execute(t, c, `UPDATE river_job SET state = 'available', finalized_at = NULL WHERE id = 1 AND queue = 'default'`)
		execute(t, c, `DELETE FROM deposits WHERE event_id = '0'`)
		execute(t, c, `DELETE FROM hookonce_records WHERE key LIKE 'inbox:%/0'`)

		s := startService(t, program, env...)
		s.requireAcknowledges(t, "lumeo", payout())
		s.requireAcknowledges(t, "luma", guest())
		s.requireAcknowledges(t, "luma", sample(hookonce.Luma{}, "ticket.registered"))
		s.requireAcknowledges(t, "lumeus", sample(testnet, "balance.changed"))
		require.Eventually(t, func() bool { return count(t, c, "river_job WHERE state <> 'completed'") == 0 }, time.Minute, 50*time.Millisecond)
		for table, rows := range map[string]int{"deposits": kills, "payouts": 1, "welcomes": 1, "badges": 1, "balances": 1} {
			assert.Equal(t, rows, count(t, c, table), table)
		}

		require.NoError(t, s.Process.Signal(syscall.SIGTERM))
		require.NoError(t, s.Wait(), "shutdown is graceful")
	})
}
