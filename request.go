package hookonce

import (
	"fmt"
	"net/http"
	"time"

	"github.com/hookonce/hookonce/internal/header"
	"github.com/hookonce/hookonce/internal/mac"
)

// A Request is what a [Scheme] is given to verify. Its body is out of reach
// until Authenticate succeeds, so no scheme can parse or admit a forgery.
type Request struct {
	header    http.Header
	body      []byte
	secrets   []heldKey
	now       time.Time
	tolerance time.Duration
	delivery  *Delivery // the only one that the verifier accepts back
}

// Header returns a header's value, trimmed. The name matches in any letter case. A list
// that was split at its commas is joined again, and a header that was sent twice is read once.
func (r Request) Header(name string) string { return header.Get(r.header, name) }

// Authenticate checks that one of macs is the HMAC-SHA256 of prefix and the body
// under a live secret, and then that signedAt is within [Rules.Tolerance]. It
// computes one MAC for each secret, and compares in constant time. The prefix
// must spell signedAt, which is zero for a provider that signs no time.
func (r Request) Authenticate(prefix string, signedAt time.Time, macs ...[]byte) (*Delivery, error) {
	var sums []mac.Sum
	for _, m := range macs {
		if len(m) == len(mac.Sum{}) {
			sums = append(sums, mac.Sum(m))
		}
	}
	if _, err := r.authenticate(prefix, signedAt, sums); err != nil {
		return nil, err
	}
	return r.delivery, nil
}

var (
	errNoMatch   = fmt.Errorf("%w: no secret matches: it is mistyped or another endpoint's, or the body changed on the way", ErrInvalidSignature)
	errEmptyBody = fmt.Errorf("%w: no secret matches, and the body is empty: an earlier layer may have read it", ErrInvalidSignature)
)

// authenticate fills in r.delivery and returns the key that matched.
func (r *Request) authenticate(prefix string, signedAt time.Time, macs []mac.Sum) (*mac.Key, error) {
	for i := range r.secrets {
		s := &r.secrets[i]
		if !s.liveAt(r.now) || !s.key.Sum(prefix, r.body).In(macs) {
			continue
		}
		if r.tolerance > 0 {
			// Whole seconds, since that is all that providers sign.
			if age := time.Unix(r.now.Unix(), 0).Sub(signedAt); age.Abs() > r.tolerance {
				return nil, &ClockError{SignedAt: signedAt, Age: age, Tolerance: r.tolerance}
			}
		}
		r.delivery.Body, r.delivery.SignedAt, r.delivery.SecretIndex = r.body, signedAt.UTC(), s.index
		return s.key, nil
	}
	if len(r.body) == 0 {
		return nil, errEmptyBody
	}
	return nil, errNoMatch
}

// badHeader explains a signature header that is missing or is not of the given form.
func (r *Request) badHeader(name, form string) error {
	if r.Header(name) != "" {
		return fmt.Errorf("%w: the %s header is not of the form %s", ErrInvalidSignature, name, form)
	}
	if provider, other := header.AnySignature(r.header); provider != "" {
		return fmt.Errorf("%w: the %s header is missing, but %s's %s is present: check the URL and the Scheme",
			ErrInvalidSignature, name, provider, other)
	}
	return fmt.Errorf("%w: the %s header is missing", ErrInvalidSignature, name)
}
