package hookonce

import (
	"net/http"
	"time"

	"github.com/hookonce/hookonce/internal/header"
	"github.com/hookonce/hookonce/internal/json"
	"github.com/hookonce/hookonce/internal/mac"
)

// Lumeo is the [Scheme] of Lumeo payouts. Lumeo signs no time, so the record of
// a handled event is the only defence against a replay, and is kept for ever.
type Lumeo struct{}

// Rules implements [Scheme]. An event without a handler fails, so that a forgotten
// payout shows, and a handler deployed before the retries end still gets it.
func (Lumeo) Rules() (Rules, error) {
	return Rules{
		Provider:     "lumeo",
		MaxBodyBytes: 4 << 20,
		Retention:    Forever,
		AnswerWithin: 10 * time.Second,
		RetryWaits: []time.Duration{
			30 * time.Second, 2 * time.Minute, 10 * time.Minute, 30 * time.Minute, 2 * time.Hour, 6 * time.Hour,
		},
	}, nil
}

// Key implements [Scheme]. The key is the secret as text.
func (Lumeo) Key(secret string) ([]byte, error) { return []byte(secret), nil }

// Verify implements [Scheme].
func (Lumeo) Verify(r Request) (*Delivery, error) {
	sum, ok := mac.ParseHex(r.Header(header.LumeoSignature))
	if !ok {
		return nil, r.badHeader(header.LumeoSignature, "<64 hex digits>")
	}
	if _, err := r.authenticate("", time.Time{}, []mac.Sum{sum}); err != nil {
		return nil, err
	}
	d := r.delivery
	var members [2]json.Value
	if err := peekBody(d.Body, []string{"id", "type"}, members[:]); err != nil {
		return nil, err
	}
	id := members[0].Text()
	if members[0].IsNumber() {
		id = members[0]
	}
	d.ID, d.Type = string(id), string(members[1].Text())
	return d, nil
}

// Sign implements [Scheme]. Lumeo sends one signature, so the last secret signs.
func (s Lumeo) Sign(d *Delivery, secrets ...string) (http.Header, error) {
	keys, err := signingKeys(s, secrets)
	if err != nil {
		return nil, err
	}
	return http.Header{header.LumeoSignature: {keys[len(keys)-1].Sum("", d.Body).Hex()}}, nil
}
