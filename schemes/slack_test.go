package schemes_test

import (
	"fmt"
	"io"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/hooktest"
	"github.com/hookonce/hookonce/schemes"
)

func TestSlacksHandshakeReachesNoHandler(t *testing.T) {
	const body = `{"token":"x","challenge":"<b>é\"","type":"url_verification"}`
	rc, event := newReceiver(t, schemes.Slack{}, io.Discard), hooktest.NewEvent(schemes.Slack{}, secret, []byte(body))
	for _, h := range []http.Handler{rc.Handle(never), rc.Handle(never), rc.Wrap(http.NotFoundHandler())} {
		w := serve(h, event.Request("/"))
		assert.Equal(t, `200 text/plain; charset=utf-8 <b>é"`, fmt.Sprint(w.Code, " ", w.Header().Get("Content-Type"), " ", w.Body))
	}
	assert.Equal(t, 401, serve(rc.Handle(never), hooktest.NewRequest("/", schemes.Slack{}, "forged", []byte(body))).Code)

	h, signed := sign(t, event)
	res := rc.Receive(t.Context(), h, signed, never)
	assert.Equal(t, 200, res.Status)
	assert.Equal(t, `<b>é"`, string(res.Delivery.Reply))
	outcome, err := rc.Process(t.Context(), event.Delivery(), never)
	require.NoError(t, err)
	assert.Equal(t, hookonce.OutcomeTest, outcome)
}

func TestSlacksOtherRequests(t *testing.T) {
	d, err := verifyBody(t, schemes.Slack{}, `{"type":"app_rate_limited","team_id":"T1","minute_rate_limited":1518467820}`)
	require.NoError(t, err)
	assert.Equal(t, []string{"app_rate_limited", "app_rate_limited:T1:1518467820"}, []string{d.Type, d.ID})

	for body, cause := range map[string]string{
		`command=%2Fdeploy&text=now`:                     "slash commands and interactions",
		`payload=%7B%7D`:                                 "slash commands and interactions",
		`{"type":"url_verification"}`:                    "no challenge",
		`{"type":"app_rate_limited"}`:                    "no team",
		`{"type":"event_callback","event_id":"1"}`:       `no "event"`,
		`{"type":"event_callback","event":{"type":"t"}}`: "no id",
	} {
		_, err := verifyBody(t, schemes.Slack{}, body)
		require.ErrorIs(t, err, hookonce.ErrMalformedEvent)
		require.ErrorContains(t, err, cause)
	}
}
