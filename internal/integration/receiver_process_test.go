package integration

import (
	"context"
	"io"
	"log"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/inbox"
	"github.com/hookonce/hookonce/internal/integration/servers"
)

// TestMain lets the test binary serve as a receiver that can be killed.
func TestMain(m *testing.M) {
	if mode := os.Getenv("RECEIVER_MODE"); mode != "" {
		if err := runReceiver(mode); err != nil {
			log.Fatal(err)
		}
		return
	}
	// After an error, each test that needs PostgreSQL meets the same one, and reports it.
	if cluster, _ = servers.NewTemplate(); cluster != nil {
		defer cluster.Close()
	}
	m.Run()
}

// speedUp is how much faster time runs in the crash test, for retries and claims alike.
const speedUp = 100

type provider struct {
	name, topic string
	scheme      hookonce.Scheme
}

var (
	lumeoProvider = provider{"lumeo", "payout.settled", hookonce.Lumeo{}}
	lumaProvider  = provider{"luma", "guest.registered", hookonce.Luma{}}
	providers     = []provider{lumeoProvider, lumaProvider, {"lumeus", "transfer", hookonce.Lumeus{Network: "testnet"}}}
)

type fastClaims struct{ hookonce.Store }

func (s fastClaims) Claim(ctx context.Context, key, owner string, ttl time.Duration) (hookonce.ClaimState, error) {
	return s.Store.Claim(ctx, key, owner, ttl/speedUp)
}

// runReceiver serves on the listener that it inherits. Its handler, by mode, calls
// CompleteTx ("tx"), runs under InTx ("InTx"), appends to a file ("file"), is an inbox
// ("inbox", "inbox that freezes"), or kills its own process ("die", "die InTx"). With "migrate" it only migrates an inbox.
// "catchup InTx" and "catchup inbox" also catch up with the Lumeus whose address and key stand in place of the file.
func runReceiver(mode string) error {
	c, err := servers.Open(os.Getenv("RECEIVER_KIND"), os.Getenv("RECEIVER_SOURCE"))
	if err != nil {
		return err
	}
	dawdle := func() { time.Sleep(rand.N(2 * time.Millisecond)) }
	var store hookonce.Store = fastClaims{c.Store}
	die := func(ctx context.Context) error {
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		<-ctx.Done()
		return ctx.Err()
	}
	var handler hookonce.Handler = effectOnce(c, func() error {
		dawdle()
		return nil
	})
	switch mode {
	case "file":
		effects, err := os.OpenFile(os.Getenv("RECEIVER_EFFECTS"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
		if err != nil {
			return err
		}
		handler = hookonce.HandlerFunc(func(_ context.Context, d *hookonce.Delivery) error {
			dawdle()
			defer dawdle()
			_, err := effects.WriteString(d.ID + "\n")
			return err
		})
	case "InTx", "catchup InTx":
		store, handler = c.Store, effectInTx(c, func(context.Context) error {
			dawdle()
			return nil
		})
	case "migrate":
		in, err := c.Inbox(inbox.Config{})
		if err != nil {
			return err
		}
		return in.Migrate(context.Background())
	case "inbox", "inbox that freezes":
		in, err := c.Inbox(inbox.Config{
			Timeout: time.Second, Logger: slog.New(slog.DiscardHandler), StrictOrder: []string{"test"},
			MaxAttempts: 10_000, Backoff: func(int) time.Duration { return 200 * time.Millisecond },
			Handler: effectInTx(c, func(ctx context.Context) error {
				dawdle()
				switch d, _ := hookonce.FromContext(ctx); {
				case mode == "inbox that freezes" && d.ID == eventID(freezingEvent):
					_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
					<-ctx.Done()
					return ctx.Err()
				case strings.HasSuffix(d.ID, "02"): // these fail until the file is there
					_, err := os.Stat(os.Getenv("RECEIVER_EFFECTS"))
					return err
				case rand.N(10) == 0:
					return errDown
				}
				return nil
			}),
		})
		if err != nil {
			return err
		}
		store, handler = c.Store, in
		go func() {
			for in.Run(context.Background()) != nil { // the database may be down
				time.Sleep(10 * time.Millisecond)
			}
		}()
	case "catchup inbox":
		in, err := c.Inbox(inbox.Config{Timeout: time.Second, Handler: effectInTx(c, nil)})
		if err != nil {
			return err
		}
		store, handler = c.Store, in
		go func() { log.Fatal(in.Run(context.Background())) }()
	case "die":
		store, handler = c.Store, work(func(ctx context.Context, _ io.Reader) error { return die(ctx) })
	case "die InTx":
		store, handler = c.Store, effectInTx(c, die)
	}
	mux := http.NewServeMux()
	for _, p := range providers {
		settings := config(p.scheme, store)
		if strings.HasPrefix(mode, "inbox") {
			settings.Annotate = fiveToASubject
		}
		rc, err := hookonce.NewReceiver(settings)
		if err != nil {
			return err
		}
		mux.Handle("/"+p.name, rc.Handle(handler))
		if strings.HasPrefix(mode, "catchup") && p.name == "lumeus" {
			go func() { log.Fatal(catchUp(os.Getenv("RECEIVER_EFFECTS"), rc, handler)) }()
		}
	}
	listener, err := net.FileListener(os.NewFile(3, "listener"))
	if err != nil {
		return err
	}
	return http.Serve(listener, mux)
}

// fiveToASubject gives one subject to events that are sent at about the same time.
func fiveToASubject(_ context.Context, _ http.Header, d *hookonce.Delivery) error {
	i, err := strconv.Atoi(strings.TrimPrefix(d.ID, "event-"))
	d.Subject = strconv.Itoa(i / 5)
	return err
}

// freezingEvent is the number of the event whose handler stops the process of an "inbox that freezes".
const freezingEvent = 101

// A replica is a receiver process on a port that outlives it.
type replica struct {
	program, url string
	env          []string
	listener     *os.File
	cmd          *exec.Cmd
}

func startReplica(t *testing.T, b backend, mode, effectsFile string) *replica {
	return startProgram(t, os.Args[0], b, mode, effectsFile)
}

func startProgram(t *testing.T, program string, b backend, mode, effectsFile string) *replica {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	r := &replica{program: program, url: "http://" + listener.Addr().String() + "/", env: append(os.Environ(),
		"RECEIVER_MODE="+mode, "RECEIVER_KIND="+b.kind, "RECEIVER_SOURCE="+b.source, "RECEIVER_EFFECTS="+effectsFile)}
	r.listener, err = listener.(*net.TCPListener).File()
	require.NoError(t, err)
	r.restart(t)
	t.Cleanup(func() {
		kill(r.cmd)
		_ = r.listener.Close()
	})
	return r
}

func (r *replica) restart(t *testing.T) {
	if r.cmd != nil {
		kill(r.cmd)
	}
	r.cmd = child(r.program)
	r.cmd.Env, r.cmd.ExtraFiles = r.env, []*os.File{r.listener}
	require.NoError(t, r.cmd.Start())
}

func child(program string) *exec.Cmd {
	cmd := exec.Command(program)
	cmd.SysProcAttr = new(syscall.SysProcAttr)
	servers.DieWithParent(cmd.SysProcAttr)
	return cmd
}

func kill(cmd *exec.Cmd) {
	_ = cmd.Process.Kill() // it may be dead already
	_ = cmd.Wait()
}
