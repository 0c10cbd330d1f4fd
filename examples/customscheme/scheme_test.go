package customscheme_test

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/examples/customscheme"
	"github.com/hookonce/hookonce/hooktest"
)

var scheme = customscheme.StandardWebhooks{}

func TestPublishedVectors(t *testing.T) {
	for _, c := range []struct {
		secret, id, body, signature string
		at                          int64
	}{
		// From the Standard Webhooks project's libraries/go/webhook_test.go.
		{"whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw", "msg_p5jXN8AQM9LWM0D4loKWxJek", `{"test": 2432232314}`,
			"v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=", 1614265330},
		// From Svix's documentation on verifying payloads manually.
		{"whsec_plJ3nmyCDGBKInavdOK15jsl", "msg_loFOjxBNrRLzqYUf", `{"event_type":"ping","data":{"success":true}}`,
			"v1,rAvfW3dJ/X/qxhsaXPOyyCGmRKsaKWcsNccKXlIktD0=", 1731705121},
	} {
		v, err := hookonce.NewVerifier(scheme, c.secret)
		require.NoError(t, err)
		h := http.Header{
			"webhook-id": {c.id}, "webhook-timestamp": {strconv.FormatInt(c.at, 10)}, "webhook-signature": {"v1,AAAA v2,x " + c.signature},
		}
		d, err := v.VerifyAt(time.Unix(c.at, 0), h, []byte(c.body))
		require.NoError(t, err)
		require.Equal(t, c.id, d.ID)

		_, err = v.Verify(h, []byte(c.body))
		require.ErrorAs(t, err, new(*hookonce.ClockError))
		for name, value := range map[string]string{"webhook-id": "another", "webhook-timestamp": "soon"} {
			changed := h.Clone()
			changed[name] = []string{value}
			_, err = v.VerifyAt(time.Unix(c.at, 0), changed, []byte(c.body))
			require.ErrorIs(t, err, hookonce.ErrInvalidSignature)
		}
	}
}

func TestWorksWithHooktest(t *testing.T) {
	type invoice struct{ Cents int }
	paid := 0
	events := hookonce.NewRouter()
	hookonce.On(events, "invoice.paid", func(_ context.Context, e hookonce.Event[invoice]) error {
		paid += e.Data.Cents
		return nil
	})
	rc, err := hookonce.NewReceiver(hookonce.Config{
		Name: "billing", Scheme: scheme, Secrets: []string{hooktest.Secret}, Store: hookonce.NewMemoryStore(),
		Logger: slog.New(slog.DiscardHandler),
	})
	require.NoError(t, err)

	event := hooktest.NewEvent(scheme, hooktest.Secret, []byte(`{"type":"invoice.paid","data":{"cents":5}}`))
	var statuses []int
	for _, e := range []hooktest.Event{event, event, event.Twin().Rotating("whsec_bmV4dA=="), event.Stale()} {
		w := httptest.NewRecorder()
		rc.Handle(events).ServeHTTP(w, e.Request("/"))
		statuses = append(statuses, w.Code)
	}
	require.Equal(t, []int{204, 204, 204, 401}, statuses)
	require.Equal(t, 10, paid)

	h, body, err := event.Sign()
	require.NoError(t, err)
	require.Contains(t, hooktest.Explain(scheme, []string{hooktest.Secret}, h, append(body, '\n')), "gained a final newline")
}
