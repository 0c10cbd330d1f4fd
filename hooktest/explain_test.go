package hooktest_test

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/hooktest"
	"github.com/hookonce/hookonce/internal/header"
	"github.com/hookonce/hookonce/internal/mac"
)

const secret = hooktest.Secret

func requireExplains(t *testing.T, want string, s hookonce.Scheme, h http.Header, body []byte, secrets ...string) {
	t.Helper()
	got := hooktest.Explain(s, secrets, h, body)
	require.Contains(t, got, want)
	assert.NotContains(t, got, strings.TrimPrefix(secret, "whsec_"))
	assert.NotRegexp(t, `[0-9a-fA-F]{32}`, got)
}

func TestExplainChangedBodies(t *testing.T) {
	var compact bytes.Buffer
	require.NoError(t, json.Compact(&compact, fixture))
	lf := string(fixture)
	crlf, spaced := strings.ReplaceAll(lf, "\n", "\r\n"), strings.NewReplacer(",", ", ", ":", ": ").Replace(compact.String())
	for _, s := range schemes {
		for _, c := range []struct{ signed, got, want string }{
			{lf, lf, "The request verifies."},
			{lf, lf + "\n", "gained a final newline"},
			{lf, lf + "\r\n", "gained a final newline"},
			{lf + "\n", lf, "lost its final newline"},
			{lf, crlf, "from LF to CRLF"},
			{crlf, lf, "from CRLF to LF"},
			{lf, "\ufeff" + lf, "byte order mark"},
			{compact.String(), crlf + "\r\n", "re-indented"},
			{lf, compact.String(), "re-indented"},
			{spaced, lf, "re-indented"},
			{lf, strings.Replace(lf, "7", "8", 1), "None of the usual mistakes fits"},
		} {
			h, _ := sign(t, hooktest.NewEvent(s, secret, []byte(c.signed)))
			requireExplains(t, c.want, s, h, []byte(c.got), secret)
		}
	}
}

func TestExplainSecrets(t *testing.T) {
	bare := strings.TrimPrefix(secret, "whsec_")
	for _, s := range schemes {
		h, body := sign(t, hooktest.NewEvent(s, secret, fixture))
		requireExplains(t, "Your secret is in quotes", s, h, body, `"`+secret+`"`)
		requireExplains(t, "Your secret is in quotes: remove them. The body gained a final newline", s, h, append(body, '\n'), "whsec_old", "'"+secret+"'")
		requireExplains(t, "lost its whsec_ prefix", s, h, body, bare)
		requireExplains(t, "None of the usual mistakes fits", s, h, body, "whsec_other")
		requireExplains(t, "The secrets are not usable", s, h, body)
	}
	h, body := sign(t, hooktest.NewEvent(hookonce.Luma{}, secret, fixture))
	requireExplains(t, "another is not usable", hookonce.Luma{}, h, body, secret, "typo")

	decoded, err := base64.StdEncoding.DecodeString(bare)
	require.NoError(t, err)
	for key, want := range map[string]string{bare: "signer dropped whsec_", string(decoded): "signer base64-decoded", secret + "\n": "ends in a newline"} {
		h.Set("Webhook-Signature", header.Sign(time.Now(), body, mac.NewKey([]byte(key))))
		requireExplains(t, want, hookonce.Luma{}, h, body, secret)
	}
}

func TestExplainHeadersAndClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := hooktest.NewEvent(testnet, secret, fixture)
		h, body := sign(t, e.At(time.Now().Add(-400*time.Second)))
		requireExplains(t, "400 seconds behind this clock", testnet, h, body, secret)

		h, body = sign(t, e)
		requireExplains(t, "another provider's request: it has lumeus's X-Webhook-Signature", hookonce.Luma{}, h, body, secret)
		requireExplains(t, `network is "testnet", not "mainnet"`, hookonce.Lumeus{Network: "mainnet"}, h, body, secret)
		requireExplains(t, "The scheme is not usable", hookonce.Lumeus{}, h, body, secret)
		requireExplains(t, "standard-webhooks's Webhook-Signature", hookonce.Luma{}, http.Header{
			"webhook-signature": {"v1," + mac.Sum{}.Base64()}, "webhook-id": {"1"}, "webhook-timestamp": {"1"},
		}, body, secret)
		h.Del("X-Webhook-Delivery-Context")
		requireExplains(t, "a proxy strips X-Webhook-* headers", testnet, h, body, secret)
		requireExplains(t, "X-Webhook-Signature header is missing: a proxy strips it", testnet, nil, body, secret)
	})
}
