package hookonce_test

import (
	"bytes"
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/hooktest"
)

const secret = hooktest.Secret

var testnet = hookonce.Lumeus{Network: "testnet"}

type provider struct {
	name   string
	scheme hookonce.Scheme
	topic  string
}

var (
	lumeoProvider  = provider{"lumeo", hookonce.Lumeo{}, "payout.settled"}
	lumaProvider   = provider{"luma", hookonce.Luma{}, "guest.registered"}
	lumeusProvider = provider{"lumeus", testnet, "transfer"}
	providers      = []provider{lumeoProvider, lumaProvider, lumeusProvider}
)

func (p provider) event() hooktest.Event { return sample(p.scheme, p.topic) }

func sample[Topic ~string](s hookonce.Scheme, topic Topic) hooktest.Event {
	return hooktest.NewEvent(s, secret, hooktest.Sample(s, topic))
}

func eachProvider(t *testing.T, test func(*testing.T, provider)) {
	for _, p := range providers {
		t.Run(p.name, func(t *testing.T) { test(t, p) })
	}
}

// rig is a receiver that keeps its log and its results.
type rig struct {
	*hookonce.Receiver
	log bytes.Buffer // slog serialises its writes

	mu      sync.Mutex
	results []hookonce.Result
}

func newRig(t testing.TB, s hookonce.Scheme, edits ...func(*hookonce.Config)) *rig {
	t.Helper()
	r := new(rig)
	c := hookonce.Config{
		Name: "test", Scheme: s, Secrets: []string{secret}, Store: hookonce.NewMemoryStore(),
		Logger: slog.New(slog.NewTextHandler(&r.log, &slog.HandlerOptions{Level: slog.LevelDebug})),
		OnResult: func(_ context.Context, res hookonce.Result) {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.results = append(r.results, res)
		},
	}
	for _, edit := range edits {
		edit(&c)
	}
	var err error
	r.Receiver, err = hookonce.NewReceiver(c)
	require.NoError(t, err)
	return r
}

func withStore(s hookonce.Store) func(*hookonce.Config) {
	return func(c *hookonce.Config) { c.Store = s }
}

func (r *rig) last() hookonce.Result {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.results[len(r.results)-1]
}

// counter is a handler that succeeds.
type counter struct{ atomic.Int64 }

func (c *counter) HandleDelivery(context.Context, *hookonce.Delivery) error {
	c.Add(1)
	return nil
}

func serve(h http.Handler, r *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return w
}

func deliver(h http.Handler, e hooktest.Event) int { return serve(h, e.Request("/")).Code }

func post(h http.Header, body []byte) *http.Request {
	r := httptest.NewRequest(http.MethodPost, "/", bytes.NewReader(body))
	r.Header = h
	return r
}

func sign(t testing.TB, e hooktest.Event) (http.Header, []byte) {
	t.Helper()
	h, body, err := e.Sign()
	require.NoError(t, err)
	return h, body
}

func newVerifier(t testing.TB, s hookonce.Scheme, secrets ...string) *hookonce.Verifier {
	t.Helper()
	v, err := hookonce.NewVerifier(s, secrets...)
	require.NoError(t, err)
	return v
}

func requireAnswer(t *testing.T, w *httptest.ResponseRecorder, status int, code string) {
	t.Helper()
	require.Equal(t, code, w.Body.String())
	require.Equal(t, status, w.Code)
}

func onDelivery(f func(*hookonce.Delivery)) hookonce.HandlerFunc {
	return func(_ context.Context, d *hookonce.Delivery) error {
		f(d)
		return nil
	}
}
