package schemes_test

import (
	"bytes"
	"crypto/ed25519"
	"encoding/base64"
	"encoding/hex"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/hooktest"
	"github.com/hookonce/hookonce/schemes"
)

var standard = schemes.StandardWebhooks{}

func edKey(seed byte) ed25519.PrivateKey {
	return ed25519.NewKeyFromSeed(bytes.Repeat([]byte{seed}, ed25519.SeedSize))
}
func privateKey(seed byte) string { return "whsk_" + base64.StdEncoding.EncodeToString(edKey(seed)) }
func publicKey(seed byte) string {
	return "whpk_" + base64.StdEncoding.EncodeToString(edKey(seed)[32:])
}

func TestEd25519(t *testing.T) {
	event := hooktest.NewEvent(standard, secret, []byte(`{}`)).Rotating(privateKey(1))
	for held, want := range map[string]error{publicKey(1): nil, privateKey(1): nil, secret: nil, publicKey(2): hookonce.ErrInvalidSignature} {
		_, err := newVerifier(t, standard, held).Verify(sign(t, event))
		require.ErrorIs(t, err, want)
	}
	v := newVerifier(t, standard, publicKey(1))
	_, err := v.Verify(sign(t, event.Stale()))
	require.ErrorAs(t, err, new(*hookonce.ClockError))

	h, body := sign(t, event)
	h.Set("Webhook-Signature", strings.Repeat("v1a,"+base64.StdEncoding.EncodeToString(make([]byte, 64))+" ", 10)+h.Get("Webhook-Signature"))
	_, err = v.Verify(h, body)
	require.ErrorIs(t, err, hookonce.ErrInvalidSignature, "only the first few are tried")

	_, _, err = hooktest.NewEvent(standard, publicKey(1), body).Sign()
	require.ErrorContains(t, err, "a public key cannot sign")
}

func TestAPublicKeyIsNeverAnHMACKey(t *testing.T) {
	for _, s := range []schemes.StandardWebhooks{{}, {RawKey: true}} {
		for _, key := range [][]byte{edKey(1)[32:], []byte(publicKey(1))} {
			forged := hooktest.NewEvent(standard, "whsec_"+base64.StdEncoding.EncodeToString(key), []byte(`{}`))
			_, err := newVerifier(t, s, publicKey(1), privateKey(1)).Verify(sign(t, forged))
			require.ErrorIs(t, err, hookonce.ErrInvalidSignature)
		}
		for _, mangled := range []string{"v1a," + publicKey(1), strings.ToUpper(publicKey(1)), "whpk_c2hvcnQ="} {
			_, err := hookonce.NewVerifier(s, mangled)
			require.ErrorContains(t, err, "an Ed25519 key must be")
		}
	}
	_, err := hookonce.NewVerifier(standard, strings.TrimPrefix(publicKey(1), "whpk_"))
	require.ErrorContains(t, err, "does not start with whsec_ or whpk_")
}

func TestStandardSecretsAsShown(t *testing.T) {
	for _, held := range []string{"whsec_a2V5cw==", "whsec_a2V5cw", "v1,whsec_a2V5cw=="} {
		_, err := newVerifier(t, standard, held).Verify(sign(t, hooktest.NewEvent(schemes.StandardWebhooks{RawKey: true}, "keys", []byte(`{}`))))
		require.NoError(t, err, held)
	}
	_, err := hookonce.NewVerifier(standard, "whsec_not base64")
	require.ErrorContains(t, err, "set RawKey")
}

func TestSvixHeadersComeAsASet(t *testing.T) {
	signed, body := sign(t, senders["standard"].event(secret))
	h := http.Header{}
	for name, values := range signed {
		h[strings.Replace(name, "Webhook-", "svix-", 1)] = values
	}
	v := newVerifier(t, standard, secret)
	_, err := v.Verify(h, body)
	require.NoError(t, err)
	h["webhook-id"], h["svix-Id"] = h["svix-Id"], nil
	_, err = v.Verify(h, body)
	require.ErrorContains(t, err, "Svix-Id header is missing")
}

func TestWhereAStandardTypeIs(t *testing.T) {
	for _, c := range []struct{ path, body, want string }{
		{"", `{"event_type":"b","type":"a"}`, "a"},
		{"", `{"object_kind":"c","event_type":"b"}`, "b"},
		{"", `{"data":{"type":"c"}}`, "c"},
		{"", `{"event_name":"e","object_kind":"d"}`, "d"},
		{"", `{"event_name":"e"}`, "e"},
		{"", `{"type":7}`, "untyped"},
		{" data.type", `{"type":"event","data":{"type":"c"}}`, "c"},
		{"data.type", `{"type":"event","data":7}`, "untyped"},
	} {
		d, err := verifyBody(t, schemes.StandardWebhooks{TypePath: c.path}, c.body)
		require.NoError(t, err)
		assert.Equal(t, c.want, d.Type, c.body)
	}
}

func TestRecordsUnderTheDefaultProviderNameHold(t *testing.T) {
	store := hookonce.NewMemoryStore()
	require.NoError(t, store.Complete(t.Context(), "billing/standard-webhooks/msg_1", hookonce.Forever))
	rc, err := hookonce.NewReceiver(hookonce.Config{Name: "billing", Scheme: standard, Secrets: []string{secret}, Store: store})
	require.NoError(t, err)
	assert.Equal(t, 204, serve(rc.Handle(never), senders["standard"].event(secret).WithID("msg_1").Request("/")).Code)
}

func TestAKeyOfSmallOrderIsRefused(t *testing.T) {
	ones := strings.Repeat("ff", 30)
	for _, y := range []string{
		strings.Repeat("00", 32), "01" + strings.Repeat("00", 31), "ec" + ones + "7f", "ed" + ones + "7f", "ee" + ones + "7f",
		"26e8958fc2b227b045c3f489f2ef98f0d5dfac05d3c63339b13802886d53fc05",
		"c7176a703d4dd84fba3c0b760d10670f2a2053fa2c39ccc64ec7fd7792ac037a",
	} {
		key, err := hex.DecodeString(y)
		require.NoError(t, err)
		for _, sign := range []byte{0, 0x80} {
			key[31] |= sign
			_, err = hookonce.NewVerifier(standard, "whpk_"+base64.StdEncoding.EncodeToString(key))
			require.ErrorContains(t, err, "weak Ed25519 key", y)
		}
	}
}

func TestOneBodyWithTwoTypesIsTwoEvents(t *testing.T) {
	order := hooktest.NewEvent(schemes.Shopify{}, hooktest.Secret, []byte(`{}`))
	assert.NotEqual(t, order.WithType("orders/create").Delivery().ID, order.WithType("orders/paid").Delivery().ID)
}

func TestHowSignaturesAreJoined(t *testing.T) {
	h, body := sign(t, senders["standard"].event("whsec_b2xk").Rotating(secret))
	edHeader, _ := sign(t, senders["standard"].event(privateKey(1)))
	signatures := append(strings.Fields(h.Get("Webhook-Signature")), edHeader.Get("Webhook-Signature"))
	for _, separator := range []string{" ", ", ", ","} {
		value := strings.Join(signatures, separator)
		for _, values := range [][]string{{value}, strings.Split(value, ","), strings.Split(value+","+value, ",")} {
			h["Webhook-Signature"] = values
			for held, want := range map[string]error{"whsec_b2xk": nil, secret: nil, "whsec_bmV3": hookonce.ErrInvalidSignature} {
				_, err := newVerifier(t, standard, held).Verify(h, body)
				require.ErrorIs(t, err, want, "%q", values)
			}
		}
	}
}
