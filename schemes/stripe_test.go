package schemes_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/hooktest"
	"github.com/hookonce/hookonce/schemes"
)

func TestStripesModes(t *testing.T) {
	body := func(members string) string { return `{"id":"1","type":"t","data":{"object":{}}` + members + `}` }
	pinned := schemes.Stripe{Mode: " Live", APIVersion: "2026-01-01.a"}
	for _, c := range []struct {
		scheme  schemes.Stripe
		members string
		want    error
	}{
		{live, `,"livemode":true,"account":"acct_1"`, nil},
		{live, `,"livemode":false`, hookonce.ErrIgnored},
		{live, ``, hookonce.ErrMalformedEvent},
		{live, `,"livemode":"true"`, hookonce.ErrMalformedEvent},
		{schemes.Stripe{Mode: "test"}, `,"livemode":false`, nil},
		{schemes.Stripe{Mode: "test"}, `,"livemode":true`, hookonce.ErrUnexpectedSource},
		{pinned, `,"livemode":true,"api_version":"2026-01-01.a"`, nil},
		{pinned, `,"livemode":true,"api_version":"2020-01-01"`, hookonce.ErrUnexpectedSource},
		{pinned, `,"livemode":true`, hookonce.ErrUnexpectedSource},
		{pinned, `,"livemode":true,"object":"v2.core.event"`, nil},
	} {
		d, err := verifyBody(t, c.scheme, body(c.members))
		require.ErrorIs(t, err, c.want, c.members)
		assert.Equal(t, c.want == nil, d != nil && !d.Test)
	}
	_, err := hookonce.NewVerifier(schemes.Stripe{}, secret)
	require.ErrorContains(t, err, `Mode must be "live" or "test"`)

	var log strings.Builder
	event := hooktest.NewEvent(live, secret, []byte(body(`,"livemode":false`)))
	assert.Equal(t, 204, serve(newReceiver(t, live, &log).Handle(never), event.Request("/")).Code)
	assert.Regexp(t, `level=WARN.*id=1.*test-mode`, log.String())
}

func TestAStripeEventWithNoObjectDoesNotDecode(t *testing.T) {
	for _, data := range []string{`{}`, `{"object":null}`, `[]`} {
		d, err := verifyBody(t, live, `{"id":"1","type":"t","livemode":true,"object":{"n":1},"data":`+data+`}`)
		require.NoError(t, err)
		require.ErrorContains(t, d.Decode(new(payload)), `no "data.object"`)
	}
}
