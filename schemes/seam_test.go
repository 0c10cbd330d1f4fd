package schemes_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/hooktest"
)

// These two schemes use the public API alone, and show that it is enough for other algorithms.

// twilio signs the URL and the form's fields, sorted by name, with HMAC-SHA1.
type twilio struct{ url string }

func (twilio) Rules() (hookonce.Rules, error) {
	return hookonce.Rules{Provider: "twilio", UnsignedID: true, Replayable: true}, nil
}
func (twilio) Key(secret string) ([]byte, error) { return []byte(secret), nil }

func (s twilio) mac(key, body []byte) string {
	mac := hmac.New(sha1.New, key)
	mac.Write([]byte(s.url))
	if _, hash, isJSON := strings.Cut(s.url, "bodySHA256="); isJSON {
		if fmt.Sprintf("%x", sha256.Sum256(body)) != hash {
			mac.Write(body) // so that no signature of the URL alone matches
		}
	} else if form, err := url.ParseQuery(string(body)); err == nil {
		for _, name := range slices.Sorted(maps.Keys(form)) {
			mac.Write([]byte(name + strings.Join(form[name], name)))
		}
	} else {
		mac.Write(body)
	}
	return base64.StdEncoding.EncodeToString(mac.Sum(nil))
}

func (s twilio) Verify(r hookonce.Request) (*hookonce.Delivery, error) {
	d, err := r.AuthenticateFunc(time.Time{}, func(key []byte, _ bool, body []byte) bool {
		return hmac.Equal([]byte(s.mac(key, body)), []byte(r.Header("X-Twilio-Signature")))
	})
	if err == nil {
		d.ID, d.Type = r.Header("I-Twilio-Idempotency-Token"), "callback"
	}
	return d, err
}

func (s twilio) Sign(d *hookonce.Delivery, secrets ...string) (http.Header, error) {
	return http.Header{"X-Twilio-Signature": {s.mac([]byte(secrets[0]), d.Body)}, "I-Twilio-Idempotency-Token": {d.ID}}, nil
}

// sendGrid signs a time and the body with ECDSA. The body is an array of events, so its hash is the id.
type sendGrid struct{ private *ecdsa.PrivateKey }

const sendGridHeader = "X-Twilio-Email-Event-Webhook-"

func (sendGrid) Rules() (hookonce.Rules, error) {
	return hookonce.Rules{Provider: "sendgrid", Tolerance: 5 * time.Minute, PublicKeyPrefixes: []string{"MFk"}}, nil
}
func (sendGrid) Key(secret string) ([]byte, error) { return base64.StdEncoding.DecodeString(secret) }

func (sendGrid) Verify(r hookonce.Request) (*hookonce.Delivery, error) {
	timestamp := r.Header(sendGridHeader + "Timestamp")
	seconds, timeErr := strconv.ParseInt(timestamp, 10, 64)
	signature, err := base64.StdEncoding.DecodeString(r.Header(sendGridHeader + "Signature"))
	if err := errors.Join(err, timeErr); err != nil {
		return nil, err
	}
	d, err := r.AuthenticateFunc(time.Unix(seconds, 0), func(key []byte, public bool, body []byte) bool {
		parsed, _ := x509.ParsePKIXPublicKey(key)
		publicKey, ok := parsed.(*ecdsa.PublicKey)
		sum := sha256.Sum256(append([]byte(timestamp), body...))
		return public && ok && ecdsa.VerifyASN1(publicKey, sum[:], signature)
	})
	if err == nil {
		d.ID, d.Type, d.BodyIsPayload = fmt.Sprintf("%x", sha256.Sum256(d.Body)), "events", true
	}
	return d, err
}

func (s sendGrid) Sign(d *hookonce.Delivery, _ ...string) (http.Header, error) {
	timestamp := strconv.FormatInt(d.SignedAt.Unix(), 10)
	sum := sha256.Sum256(append([]byte(timestamp), d.Body...))
	signature, err := ecdsa.SignASN1(rand.Reader, s.private, sum[:])
	return http.Header{sendGridHeader + "Timestamp": {timestamp}, sendGridHeader + "Signature": {base64.StdEncoding.EncodeToString(signature)}}, err
}

func TestOtherAlgorithms(t *testing.T) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	der, err := x509.MarshalPKIXPublicKey(&private.PublicKey)
	require.NoError(t, err)
	public := base64.StdEncoding.EncodeToString(der)

	for s, key := range map[hookonce.Scheme]string{twilio{"https://example.com/sms"}: "12345", sendGrid{private}: public} {
		v := newVerifier(t, s, key)
		h, body := sign(t, hooktest.NewEvent(s, key, []byte(`[{"n":7}]`)))
		_, err := v.Verify(h, body)
		require.NoError(t, err)
		_, err = v.Verify(h, []byte(`[{"n":8}]`))
		require.ErrorIs(t, err, hookonce.ErrInvalidSignature)
	}

	event := hooktest.NewEvent(sendGrid{private}, public, []byte(`[{"n":7}]`))
	e, err := hookonce.Topic[[]payload]("events").Decode(event.Delivery())
	require.NoError(t, err)
	assert.Equal(t, []payload{{7}}, e.Data)
	_, err = newVerifier(t, sendGrid{}, public).Verify(sign(t, event.Stale()))
	require.ErrorAs(t, err, new(*hookonce.ClockError), "the clock is still ours")
}
