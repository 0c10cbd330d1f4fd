package hookonce

import (
	"fmt"
	"iter"
	"maps"
	"net/http"
	"time"

	"github.com/hookonce/hookonce/internal/header"
	"github.com/hookonce/hookonce/internal/mac"
)

// A Request is what a [Scheme] is given to verify. The only way to a [Delivery] is
// [Request.Authenticate] or [Request.AuthenticateFunc], so no scheme can skip the check.
type Request struct {
	header    http.Header
	body      []byte
	keys      []heldKey
	now       time.Time
	tolerance time.Duration
	proof     *proof
}

// A proof is the one delivery that the verifier accepts back, and the key that vouches for it.
type proof struct {
	delivery Delivery
	key      *heldKey // nil until a key has matched
}

// Header returns a header's value, trimmed. The name matches in any letter case. A list
// that was split at its commas is joined again, and a header that was sent twice is read once.
func (r Request) Header(name string) string { return header.Get(r.header, name) }

// HeaderNames returns the headers' names as they are spelled, in no fixed order. Some servers
// reuse the memory of names and values, so clone those that go into [Delivery.Unsigned].
func (r Request) HeaderNames() iter.Seq[string] { return maps.Keys(r.header) }

// Authenticate checks that one of macs is the HMAC-SHA256 of prefix and the body
// under one of the secrets, and then that signedAt is within [Rules.Tolerance].
// The prefix must hold the time as it was signed. signedAt is zero for a provider
// that signs no time.
//
//	d, err := r.Authenticate(timestamp+".", time.Unix(seconds, 0), signature)
//
// It computes one MAC for each secret, compares in constant time, and never uses a public key.
func (r Request) Authenticate(prefix string, signedAt time.Time, macs ...[]byte) (*Delivery, error) {
	if len(r.keys) == 0 {
		mac.OneUse(nil).Sum(prefix, r.body) // so that an unknown tenant takes as long as a forgery
	}
	return r.authenticate(signedAt, func(k *heldKey) bool { return !k.public && k.Sum(prefix, r.body).In(macs...) })
}

// AuthenticateFunc is [Request.Authenticate] for any other algorithm. It calls check
// with each key from [Scheme.Key], until one call reports that the signature matches.
//
//	d, err := r.AuthenticateFunc(signedAt, func(key []byte, public bool, body []byte) bool {
//		return public && ed25519.Verify(key, append([]byte(timestamp), body...), signature)
//	})
//
// public says that the secret has one of [Rules.PublicKeyPrefixes]. Never use such a key
// for a MAC, since anyone could sign with it. check must not change or keep its arguments.
func (r Request) AuthenticateFunc(signedAt time.Time, check func(key []byte, public bool, body []byte) bool) (*Delivery, error) {
	return r.authenticate(signedAt, func(k *heldKey) bool { return check(k.Bytes(), k.public, r.body) })
}

// AlsoSigned reports whether signature is the HMAC-SHA256 of prefix and message under
// the secret that has just authenticated the body. It is false before that, and for a public key.
func (r Request) AlsoSigned(prefix string, message, signature []byte) bool {
	k := r.proof.key
	return k != nil && !k.public && k.Sum(prefix, message).In(signature)
}

var (
	errNoMatch   = fmt.Errorf("%w: no secret matches: it is mistyped or another endpoint's, or the body changed on the way", ErrInvalidSignature)
	errEmptyBody = fmt.Errorf("%w: no secret matches, and the body is empty: an earlier layer may have read it", ErrInvalidSignature)
)

func (r *Request) authenticate(signedAt time.Time, matches func(*heldKey) bool) (*Delivery, error) {
	for i := range r.keys {
		k := &r.keys[i]
		if !k.liveAt(r.now) || !matches(k) {
			continue
		}
		if r.tolerance > 0 {
			// Whole seconds, since that is all that providers sign.
			if age := time.Unix(r.now.Unix(), 0).Sub(signedAt); age.Abs() > r.tolerance {
				return nil, &ClockError{SignedAt: signedAt, Age: age, Tolerance: r.tolerance}
			}
		}
		d := &r.proof.delivery
		r.proof.key, d.Body, d.SignedAt, d.SecretIndex = k, r.body, signedAt.UTC(), k.index
		return d, nil
	}
	if len(r.body) == 0 {
		return nil, errEmptyBody
	}
	return nil, errNoMatch
}
