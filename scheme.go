package hookonce

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"time"
)

// A Scheme holds one provider's rules. [Lumeo], [Luma] and [Lumeus] are built in;
// any provider that signs a prefix and the body with HMAC-SHA256 can be added
// from outside. Its methods must be safe for concurrent use.
type Scheme interface {
	// Rules returns the provider's limits, or what is wrong with the scheme's settings.
	Rules() (Rules, error)

	// Key turns a trimmed, non-empty secret into the HMAC key.
	// Its error must not quote the secret.
	Key(secret string) ([]byte, error)

	// Verify reads the signature from r's headers, calls [Request.Authenticate],
	// and returns that call's Delivery with ID and Type set. An error that has
	// no [Code] counts as [ErrInvalidSignature].
	Verify(r Request) (*Delivery, error)

	// Sign returns the headers that the provider would send with d.Body at
	// d.SignedAt. It uses d.ID where the id is a header. A second secret is the
	// new one of a rotation.
	Sign(d *Delivery, secrets ...string) (http.Header, error)
}

// Rules are the facts about a provider that a [Verifier] and a [Receiver] act on.
type Rules struct {
	// Provider is the provider's name. It is required, and permanent: stored keys hold it.
	Provider string
	// Network separates event ids that the provider may use twice. Stored keys hold it too.
	Network string
	// Tolerance is how far the signed time may be from now, either way, inclusive.
	// 0: the provider signs no time.
	Tolerance time.Duration
	// MaxBodyBytes is the default of [Config.MaxBodyBytes]. 0: 4 MiB.
	MaxBodyBytes int64
	// Retention is the default of [Config.Retention]. 0: [Forever].
	Retention time.Duration
	// AnswerWithin is how long the provider waits for an answer. 0: 5 s.
	AnswerWithin time.Duration
	// RetryWaits are the provider's pauses between attempts. nil: not known.
	RetryWaits []time.Duration
	// UnsignedID says that the signature does not cover the event id, so that a
	// receiver ties each signed message to the first id it comes with. It needs a Tolerance.
	UnsignedID bool
	// AckUnhandled answers 204 to an event that has no handler. false: 500.
	AckUnhandled bool
}

const thirtyDays = 30 * 24 * time.Hour

// rulesOf returns the scheme's rules, checked and with defaults filled in.
func rulesOf(s Scheme) (Rules, error) {
	if s == nil {
		return Rules{}, errors.New("hookonce: a Scheme is required")
	}
	rules, err := s.Rules()
	switch {
	case err != nil:
		return Rules{}, err
	case rules.Provider == "":
		return Rules{}, fmt.Errorf("hookonce: %T names no Provider", s)
	case rules.Tolerance < 0 || rules.AnswerWithin < 0:
		return Rules{}, fmt.Errorf("hookonce: %T has a negative Tolerance or AnswerWithin", s)
	case rules.UnsignedID && rules.Tolerance == 0:
		return Rules{}, fmt.Errorf("hookonce: %T signs neither id nor time, so a captured request could run any number of times: take the id from the body", s)
	}
	rules.MaxBodyBytes = cmp.Or(rules.MaxBodyBytes, 4<<20)
	rules.Retention = cmp.Or(rules.Retention, Forever)
	rules.AnswerWithin = cmp.Or(rules.AnswerWithin, 5*time.Second)
	return rules, nil
}
