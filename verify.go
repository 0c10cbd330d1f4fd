package hookonce

import (
	"fmt"
	"net/http"
	"sync/atomic"
	"time"
)

// A Verifier checks signatures, with no HTTP server and no dedupe. It is safe
// for concurrent use, also while its secrets change, and printing it shows none.
type Verifier struct {
	scheme  Scheme
	rules   Rules
	secrets atomic.Pointer[[]heldKey]
}

// NewVerifier returns a verifier that accepts a request signed with any of the
// secrets. White space around a secret and empty secrets are ignored, so an
// unset "previous secret" variable is harmless. It is an error if none is left, or
// if one is in quotes, is a variable that was not expanded, or is a word like "null".
func NewVerifier(s Scheme, secrets ...string) (*Verifier, error) {
	rules, err := rulesOf(s)
	if err != nil {
		return nil, err
	}
	v := &Verifier{scheme: s, rules: rules}
	if err := v.SetSecrets(secrets...); err != nil {
		return nil, err
	}
	return v, nil
}

// Verify returns the delivery that h and body make up, or an error with a [Code].
// The delivery keeps body without a copy.
//
// An authentic request may be a duplicate or a replay: [Receiver.Process] finds out.
func (v *Verifier) Verify(h http.Header, body []byte) (*Delivery, error) {
	return v.VerifyAt(time.Now(), h, body)
}

// VerifyAt is Verify with the clock at now, for recorded fixtures.
func (v *Verifier) VerifyAt(now time.Time, h http.Header, body []byte) (*Delivery, error) {
	r := Request{
		header: h, body: body, secrets: *v.secrets.Load(), now: now, tolerance: v.rules.Tolerance,
		delivery: newDelivery(&v.rules),
	}
	d, err := v.scheme.Verify(r)
	switch {
	case err != nil && Code(err) == "":
		return nil, fmt.Errorf("%w: %w", ErrInvalidSignature, err)
	case err != nil:
		return nil, err
	case d != r.delivery:
		return nil, fmt.Errorf("%w: %T did not return the delivery from Authenticate", ErrInvalidSignature, v.scheme)
	}
	if err := d.normalize(); err != nil {
		return nil, err
	}
	return d, nil
}
