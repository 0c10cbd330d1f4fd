package hookonce_test

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/hooktest"
)

type vector struct {
	Name, Scheme, Network string
	SubscriptionID        string `json:"subscription_id"`
	Secrets               []string
	Now                   int64
	Headers               map[string]string
	Body                  string
	BodyBase64            []byte `json:"body_base64"`
	Want                  struct {
		ID, Type, Error string
		Test            bool
	}
}

func (v vector) parts() (hookonce.Scheme, http.Header, []byte) {
	h := http.Header{}
	for name, value := range v.Headers {
		h[name] = []string{value}
	}
	return map[string]hookonce.Scheme{
		"lumeo": hookonce.Lumeo{}, "luma": hookonce.Luma{},
		"lumeus": hookonce.Lumeus{Network: v.Network, SubscriptionID: v.SubscriptionID},
	}[v.Scheme], h, append([]byte(v.Body), v.BodyBase64...)
}

func eachVector(t *testing.T, test func(*testing.T, vector)) {
	eachProvider(t, func(t *testing.T, p provider) {
		text, err := os.ReadFile("testdata/" + p.name + ".json")
		require.NoError(t, err)
		var vectors []vector
		require.NoError(t, json.Unmarshal(text, &vectors))
		require.NotEmpty(t, vectors)
		for _, v := range vectors {
			t.Run(v.Name, func(t *testing.T) { test(t, v) })
		}
	})
}

func (v vector) requireDelivery(t *testing.T, d *hookonce.Delivery, body []byte) {
	t.Helper()
	require.NotNil(t, d)
	assert.Equal(t, v.Want.ID, d.ID)
	assert.Equal(t, v.Want.Type, d.Type)
	assert.Equal(t, v.Want.Test, d.Test)
	assert.Equal(t, v.Scheme, d.Provider)
	assert.Equal(t, body, d.Body)
}

func TestVectorsThroughVerifyAt(t *testing.T) {
	eachVector(t, func(t *testing.T, v vector) {
		scheme, h, body := v.parts()
		d, err := newVerifier(t, scheme, v.Secrets...).VerifyAt(time.Unix(v.Now, 0), h, slices.Clone(body))
		if v.Want.Error != "" {
			require.Equal(t, v.Want.Error, hookonce.Code(err), err)
			require.Nil(t, d)
			return
		}
		require.NoError(t, err)
		v.requireDelivery(t, d, body)
	})
}

func TestVectorsThroughMiddleware(t *testing.T) {
	statuses := map[string]int{"": 204, "invalid_webhook_signature": 401, "unexpected_source": 403}
	eachVector(t, func(t *testing.T, v vector) {
		for _, wrap := range []bool{false, true} {
			synctest.Test(t, func(t *testing.T) {
				time.Sleep(time.Until(time.Unix(v.Now, 0)))
				scheme, h, body := v.parts()
				rc := newRig(t, scheme, func(c *hookonce.Config) { c.Secrets, c.HandleTests = v.Secrets, true })
				var got *hookonce.Delivery
				handler := rc.Handle(onDelivery(func(d *hookonce.Delivery) { got = d }))
				if wrap {
					handler = rc.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
						got, _ = hookonce.FromContext(r.Context())
						w.WriteHeader(http.StatusNoContent)
					}))
				}
				requireAnswer(t, serve(handler, post(h, body)), cmp.Or(statuses[v.Want.Error], 400), v.Want.Error)
				if v.Want.Error != "" {
					require.Nil(t, got)
					return
				}
				v.requireDelivery(t, got, body)
			})
		}
	})
}

func hexMAC(key, message string) string {
	mac := hmac.New(sha256.New, []byte(key))
	mac.Write([]byte(message))
	return hex.EncodeToString(mac.Sum(nil))
}

func TestRejectionsLeakNothing(t *testing.T) {
	eachVector(t, func(t *testing.T, v vector) {
		if v.Want.Error == "" {
			return
		}
		synctest.Test(t, func(t *testing.T) {
			time.Sleep(time.Until(time.Unix(v.Now, 0)))
			scheme, h, body := v.parts()
			rc := newRig(t, scheme, func(c *hookonce.Config) { c.Secrets = v.Secrets })
			w := serve(rc.Handle(new(counter)), post(h, body))
			shown := strings.ToLower(fmt.Sprintf("%v %s %s %+v %#v", w.Header(), w.Body, &rc.log, rc.last(), rc.last().Err))
			require.Contains(t, shown, v.Want.Error)
			// Whatever was signed and whenever, its MAC would show as a run of hex or of bytes.
			assert.NotRegexp(t, `[0-9a-f]{32}|(0x[0-9a-f]+, ){16}|(\d+ ){16}`, shown)
			for _, s := range v.Secrets {
				if s = strings.TrimPrefix(strings.TrimSpace(s), "whsec_"); s != "" {
					assert.NotContains(t, shown, s)
				}
			}
		})
	})
}

func TestPrintingShowsNoSecret(t *testing.T) {
	const hidden = "whsec_topsecret"
	v := newVerifier(t, hookonce.Luma{}, hidden)
	rc := newRig(t, hookonce.Luma{}, func(c *hookonce.Config) { c.Secrets = []string{hidden} }).Receiver
	for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q", "%x", "%d"} {
		shown := fmt.Sprintf(verb+verb+verb, v, rc, *rc)
		assert.NotContains(t, shown, "topsecret")
		assert.NotContains(t, shown, strings.Trim(fmt.Sprintf(verb, []byte(hidden)), `[]"`))
	}
}

// nosy is a scheme that prints what it is given.
type nosy struct{ hookonce.Lumeo }

func (nosy) Verify(r hookonce.Request) (*hookonce.Delivery, error) { return nil, fmt.Errorf("%+v", r) }

func TestPrintingARequestShowsNoKey(t *testing.T) {
	long := []byte(strings.Repeat("k", 70))
	_, err := newVerifier(t, nosy{}, string(long)).Verify(nil, nil)
	require.ErrorContains(t, err, "secrets:")
	assert.NotContains(t, err.Error(), fmt.Sprintf("%d", long))
	assert.NotContains(t, err.Error(), fmt.Sprint(sha256.Sum256(long)), "HMAC takes this for the key")
}

func TestErrorsNameTheCause(t *testing.T) {
	now := time.Unix(1_800_000_000, 0)
	v := newVerifier(t, hookonce.Luma{}, secret)
	luma := lumaProvider.event()
	for cause, e := range map[string]hooktest.Event{
		"lumeo's X-Lumeo-Signature is present":                  lumeoProvider.event(),
		"no secret matches":                                     hooktest.NewEvent(hookonce.Luma{}, "whsec_other", []byte(`{}`)),
		"authentic, but signed 901 seconds behind this clock":   luma.At(now.Add(-901 * time.Second)),
		"authentic, but signed 901 seconds ahead of this clock": luma.At(now.Add(901 * time.Second)),
	} {
		h, body := sign(t, e)
		_, err := v.VerifyAt(now, h, body)
		require.ErrorIs(t, err, hookonce.ErrInvalidSignature)
		require.ErrorContains(t, err, cause)
	}
	_, err := v.Verify(nil, nil)
	require.ErrorContains(t, err, "the Webhook-Signature header is missing")
	_, err = v.Verify(http.Header{"Webhook-Signature": {"abc"}}, nil)
	require.ErrorContains(t, err, "is not of the form t=")

	assert.Empty(t, hookonce.Code(nil))
	assert.Empty(t, hookonce.Code(errors.New("invalid_webhook_signature")))
}

func TestToleranceIgnoresPartsOfASecond(t *testing.T) {
	at := time.Unix(1_800_000_000, 0)
	h, body := sign(t, lumeusProvider.event().At(at))
	d, err := newVerifier(t, testnet, secret).VerifyAt(at.Add(300*time.Second+999*time.Millisecond), h, body)
	require.NoError(t, err)
	assert.True(t, at.Equal(d.SignedAt))
}

func TestHeaderNamesInAnyCase(t *testing.T) {
	eachProvider(t, func(t *testing.T, p provider) {
		signed, body := sign(t, p.event())
		for _, spell := range []func(string) string{strings.ToLower, strings.ToUpper} {
			h := http.Header{}
			for name, values := range signed {
				h[spell(name)] = []string{" " + values[0] + "\t"}
			}
			_, err := newVerifier(t, p.scheme, secret).Verify(h, body)
			require.NoError(t, err)
		}
	})
}

func TestIdentity(t *testing.T) {
	v := newVerifier(t, hookonce.Lumeo{}, secret)
	for id, cause := range map[string]string{
		strconv.Quote(strings.Repeat("x", 512)): "",
		`"é/%:{}'"`:                             "",
		`-1.50e3`:                               "",
		strconv.Quote(strings.Repeat("x", 513)): "over 512 bytes",
		`"a\nb"`:                                "control character",
		`"a\u0085"`:                             "control character",
		`"\ud800"`:                              "broken UTF-8",
		"\"\xff\"":                              "broken UTF-8",
		`""`:                                    "no id",
		`null`:                                  "no id",
		`{"a":1}`:                               "no id",
	} {
		d, err := v.Verify(sign(t, hooktest.NewEvent(hookonce.Lumeo{}, secret, []byte(`{"\u0069d":`+id+`,"type":"t"}`))))
		if cause == "" {
			require.NoError(t, err)
			assert.Equal(t, strings.Trim(id, `"`), d.ID)
			continue
		}
		require.ErrorIs(t, err, hookonce.ErrMalformedEvent, id)
		require.ErrorContains(t, err, cause)
	}
}

func TestLumeusType(t *testing.T) {
	for members, want := range map[string]string{
		`"kind":"contract_event","type":""`:        "contract_event:",
		`"kind":"contract_event"`:                  "contract_event:",
		`"kind":"future","type":"transfer"`:        "future:transfer",
		`"type":"transfer"`:                        ":transfer",
		`"kind":"contract_event","type":"a\u0000"`: "contract_event:a\ufffd",
	} {
		d := hooktest.NewDelivery(testnet, []byte(`{"id":"1","network":"testnet",`+members+`}`))
		assert.Equal(t, want, d.Type)
	}
}

func TestLumeusSettingsAsTyped(t *testing.T) {
	sender := hookonce.Lumeus{Network: "mainnet", SubscriptionID: "0b6e-aa"}
	d, err := newVerifier(t, hookonce.Lumeus{Network: " Pubnet\n", SubscriptionID: " 0B6E-AA "}, secret).
		Verify(sign(t, sample(sender, "transfer").Replay()))
	require.NoError(t, err)
	assert.Equal(t, "mainnet", d.Network)
	assert.Equal(t, &hookonce.LumeusContext{
		DeliveryID: 2, SubscriptionID: "0b6e-aa", Lane: "replay", ReplayJobID: "replay-1", Generation: "mainnet-1",
	}, d.Lumeus)
}

func TestLumeusContextFaults(t *testing.T) {
	v := newVerifier(t, testnet, secret)
	for _, c := range []struct {
		old, new string
		want     error
	}{
		{`{`, `[`, hookonce.ErrInvalidContext},
		{`"delivery_id":1`, `"delivery_id":1.5`, hookonce.ErrInvalidContext},
		{`"generation"`, `"other"`, hookonce.ErrContextBodyMismatch},
		{`"subscription_id"`, `"other"`, hookonce.ErrContextBodyMismatch},
		{`"body_sha256"`, `"other"`, hookonce.ErrContextBodyMismatch},
	} {
		h, body := sign(t, lumeusProvider.event())
		context, err := base64.RawURLEncoding.DecodeString(h.Get("X-Webhook-Delivery-Context"))
		require.NoError(t, err)
		edited, at := strings.Replace(string(context), c.old, c.new, 1), h.Get("X-Webhook-Timestamp")
		h.Set("X-Webhook-Delivery-Context", base64.RawURLEncoding.EncodeToString([]byte(edited)))
		h.Set("X-Webhook-Context-Signature", "t="+at+",v1="+hexMAC(secret, at+"."+edited))
		_, err = v.Verify(h, body)
		require.ErrorIs(t, err, c.want, c.old)
	}

	h, body := sign(t, sample(testnet, "webhook.test"))
	h.Del("X-Webhook-Test")
	_, err := v.Verify(h, body)
	require.ErrorIs(t, err, hookonce.ErrContextBodyMismatch)

	for _, secrets := range [][]string{{secret}, {"whsec_next"}} {
		_, err = newVerifier(t, testnet, secrets...).Verify(sign(t, lumeusProvider.event().Rotating("whsec_next").Stale()))
		require.ErrorAs(t, err, new(*hookonce.ClockError))
	}
}

// careless is a scheme that vouches for a request without checking it.
type careless struct{ hookonce.Lumeo }

func (careless) Verify(hookonce.Request) (*hookonce.Delivery, error) {
	return &hookonce.Delivery{ID: "1", Type: "t"}, nil
}

func TestASchemeCannotSkipVerification(t *testing.T) {
	_, err := newVerifier(t, careless{}, secret).Verify(nil, nil)
	require.ErrorIs(t, err, hookonce.ErrInvalidSignature)
	require.ErrorContains(t, err, "did not return the delivery from Authenticate")
}

func TestWhatIsSignedVerifiesAndNoChangedByteDoes(t *testing.T) {
	eachProvider(t, func(t *testing.T, p provider) {
		random := rand.New(rand.NewPCG(1, 2))
		text := func() string {
			runes := make([]rune, 1+random.IntN(150))
			for i := range runes {
				runes[i] = 0x21 + random.Int32N(0x2ff)
			}
			return string(runes)
		}
		for range 25 {
			key := "whsec_" + text() + "."
			body, err := json.Marshal(map[string]string{"id": "1", "type": "t", "kind": "k", "network": "testnet", "data": text()})
			require.NoError(t, err)
			at := time.Unix(random.Int64N(1<<33), 0)
			h, _ := sign(t, hooktest.NewEvent(p.scheme, key, body).At(at))
			v := newVerifier(t, p.scheme, key)
			_, err = v.VerifyAt(at, h, body)
			require.NoError(t, err)

			for i := range body {
				changed := slices.Clone(body)
				changed[i] ^= byte(1 + random.IntN(255))
				_, err := v.VerifyAt(at, h, changed)
				require.ErrorIs(t, err, hookonce.ErrInvalidSignature)
			}
			for name, values := range h {
				if !strings.HasSuffix(name, "Signature") && !strings.HasSuffix(name, "Context") {
					continue
				}
				value := values[0]
				// The last character of base64 has spare bits, and hex has two cases.
				for i := range len(strings.TrimSuffix(value, value[len(value)-1:])) {
					changed := []byte(value)
					changed[i] ^= 1 << random.IntN(5)
					values[0] = string(changed)
					_, err := v.VerifyAt(at, h, body)
					require.Contains(t, []string{"invalid_webhook_signature", "invalid_delivery_context", "invalid_context_signature"}, hookonce.Code(err))
				}
				values[0] = value
			}
		}
	})
}

func FuzzVerifySignedBody(f *testing.F) {
	for _, p := range providers {
		f.Add(hooktest.Sample(p.scheme, p.topic))
	}
	for _, body := range []string{"", "[]", `{"type":`, `{"id":1,"type":"a","data":{}}x`, "{\"type\":\"\xff\"}", strings.Repeat(`{"a":`, 20000)} {
		f.Add([]byte(body))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		for _, p := range providers {
			h, _, err := hooktest.NewEvent(p.scheme, secret, body).Sign()
			if err != nil { // Lumeus's context cannot describe a body that is not JSON
				require.ErrorIs(t, err, hookonce.ErrMalformedEvent)
				continue
			}
			d, err := newVerifier(t, p.scheme, secret).Verify(h, slices.Clone(body))
			if err != nil {
				require.Contains(t, []string{"malformed_event", "unexpected_source"}, hookonce.Code(err), err)
				continue
			}
			require.NotEmpty(t, d.ID)
			require.NotEmpty(t, d.Type)
			if err := d.Decode(new(json.RawMessage)); err != nil {
				require.ErrorIs(t, err, hookonce.ErrDecodeFailed)
			} else {
				require.True(t, json.Valid(body))
			}
			require.Equal(t, body, d.Body)
		}
	})
}

func FuzzLumeusContext(f *testing.F) {
	at := time.Unix(1_800_000_000, 0)
	h, body := sign(f, lumeusProvider.event().At(at))
	valid, err := base64.RawURLEncoding.DecodeString(h.Get("X-Webhook-Delivery-Context"))
	require.NoError(f, err)
	for _, seed := range []string{string(valid), "{}", "null", `{"delivery_id":"1"}`} {
		f.Add(seed)
	}
	v := newVerifier(f, testnet, secret)
	bodyHash := sha256.Sum256(body)
	f.Fuzz(func(t *testing.T, context string) {
		h := h.Clone()
		h.Set("X-Webhook-Delivery-Context", base64.RawURLEncoding.EncodeToString([]byte(context)))
		h.Set("X-Webhook-Context-Signature", "t=1800000000,v1="+hexMAC(secret, "1800000000."+context))
		if _, err := v.VerifyAt(at, h, body); err != nil {
			require.Contains(t, []string{"missing_delivery_context", "invalid_delivery_context", "context_body_mismatch"}, hookonce.Code(err))
		} else if !strings.Contains(context, `\`) {
			require.Contains(t, strings.ToLower(context), hex.EncodeToString(bodyHash[:]))
		}
	})
}
