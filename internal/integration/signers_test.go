package integration

import (
	"net/http"
	"strconv"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/require"
	"github.com/stripe/stripe-go/v85/webhook"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/examples/customscheme"
	"github.com/hookonce/hookonce/hooktest"
)

func TestStripesSignerAndOurLumaSchemeAgree(t *testing.T) {
	h, body, err := guest().Sign()
	require.NoError(t, err)
	require.NoError(t, webhook.ValidatePayload(body, h.Get("Webhook-Signature"), hooktest.Secret))

	v, err := hookonce.NewVerifier(hookonce.Luma{}, "whsec_theirs")
	require.NoError(t, err)
	h.Set("Webhook-Signature", webhook.GenerateTestSignedPayload(&webhook.UnsignedPayload{Payload: body, Secret: "whsec_theirs"}).Header)
	_, err = v.Verify(h, body)
	require.NoError(t, err)
}

func TestTheStandardWebhooksLibraryAndOurExampleAgree(t *testing.T) {
	theirs, err := standardwebhooks.NewWebhook(hooktest.Secret)
	require.NoError(t, err)
	h, body, err := hooktest.NewEvent(customscheme.StandardWebhooks{}, hooktest.Secret, []byte(`{"type":"t","data":"é"}`)).Sign()
	require.NoError(t, err)
	require.NoError(t, theirs.Verify(body, h))

	now := time.Now()
	signature, err := theirs.Sign("msg_1", now, body)
	require.NoError(t, err)
	v, err := hookonce.NewVerifier(customscheme.StandardWebhooks{}, hooktest.Secret)
	require.NoError(t, err)
	d, err := v.Verify(http.Header{
		"webhook-id": {"msg_1"}, "webhook-timestamp": {strconv.FormatInt(now.Unix(), 10)}, "webhook-signature": {signature},
	}, body)
	require.NoError(t, err)
	require.Equal(t, "msg_1", d.ID)
}
