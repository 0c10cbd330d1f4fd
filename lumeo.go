package hookonce

import (
	"net/http"
	"time"

	"github.com/hookonce/hookonce/internal/header"
	"github.com/hookonce/hookonce/internal/json"
	"github.com/hookonce/hookonce/internal/mac"
	"github.com/hookonce/hookonce/internal/secret"
)

const lumeoSignature = "X-Lumeo-Signature"

// Lumeo is the [Scheme] of Lumeo payouts. Lumeo signs no time, so the record of
// a handled event is the only defence against a replay, and is kept for ever.
type Lumeo struct{}

// Rules implements [Scheme]. An event without a handler fails, so that a forgotten
// payout shows, and a handler deployed before the retries end still gets it.
func (Lumeo) Rules() (Rules, error) {
	return Rules{
		Provider:         "lumeo",
		MaxBodyBytes:     4 << 20,
		IDMember:         "id",
		SignatureHeaders: []string{lumeoSignature},
		Retention:        Forever,
		AnswerWithin:     10 * time.Second,
		RetryWaits: []time.Duration{
			30 * time.Second, 2 * time.Minute, 10 * time.Minute, 30 * time.Minute, 2 * time.Hour, 6 * time.Hour,
		},
	}, nil
}

// Key implements [Scheme]. The key is the secret as text.
func (Lumeo) Key(text string) ([]byte, error) { return []byte(text), nil }

// Verify implements [Scheme].
func (Lumeo) Verify(r Request) (*Delivery, error) {
	value := r.Header(lumeoSignature)
	sum, ok := mac.ParseHex(value)
	if !ok {
		return nil, header.Fault(lumeoSignature, value, "<64 hex digits>")
	}
	d, err := r.Authenticate("", time.Time{}, sum[:])
	if err != nil {
		return nil, err
	}
	var id, eventType json.Value
	if err := json.Peek(d.Body, json.Want("id", &id), json.Want("type", &eventType)); err != nil {
		return nil, malformed(err)
	}
	d.ID, d.Type = string(id.TextOrNumber()), string(eventType.Text())
	return d, nil
}

// Subject returns the [Delivery.Subject] of d, which is the payment's id.
func (Lumeo) Subject(d *Delivery) string { return json.Cursor(d.Body).Enter("data").First("paymentId") }

// Sign implements [Scheme]. Lumeo sends one signature, so the last secret signs.
func (s Lumeo) Sign(d *Delivery, secrets ...string) (http.Header, error) {
	key, err := secret.LastKey(secrets, s.Key)
	if err != nil {
		return nil, err
	}
	return http.Header{lumeoSignature: {key.Sum("", d.Body).Hex()}}, nil
}
