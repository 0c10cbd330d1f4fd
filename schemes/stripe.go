package schemes

import (
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/internal/header"
	"github.com/hookonce/hookonce/internal/json"
	"github.com/hookonce/hookonce/internal/secret"
)

const stripeSignature = "Stripe-Signature"

// Stripe is the scheme of Stripe's events. The payload is "data.object", such as the
// invoice of "invoice.paid". For a thin event it is the whole body.
type Stripe struct {
	// Mode is required, and is "live" or "test". A live Connect endpoint also gets
	// test-mode events. With "live" they get 204 and a warning, and reach no handler.
	// With "test", a live event is a [hookonce.ErrUnexpectedSource].
	Mode string
	// APIVersion, if set, is the only version accepted, such as stripe.APIVersion.
	// Set it, because a struct of another version loses fields with no error.
	APIVersion string
}

func (s Stripe) mode() string { return strings.ToLower(strings.TrimSpace(s.Mode)) }

// Rules implements [hookonce.Scheme]. An event is remembered for 45 days, since it can be resent by hand for 30.
func (s Stripe) Rules() (hookonce.Rules, error) {
	if s.mode() != "live" && s.mode() != "test" {
		return hookonce.Rules{}, fmt.Errorf(`schemes: Stripe.Mode must be "live" or "test", not %q`, s.Mode)
	}
	return hookonce.Rules{
		Provider: "stripe", Tolerance: tolerance, Retention: 45 * day, RetryWaits: doubling(12, 3*day),
		AnswerWithin: 10 * time.Second, // Stripe does not say, and is reported to wait about twice as long
		AckUnhandled: true, IDMember: "id", SignatureHeaders: []string{stripeSignature},
	}, nil
}

// Key implements [hookonce.Scheme]. The key is the whole secret as text.
func (Stripe) Key(text string) ([]byte, error) { return []byte(text), nil }

// Verify implements [hookonce.Scheme].
func (s Stripe) Verify(r hookonce.Request) (*hookonce.Delivery, error) {
	timestamp, macs, err := header.Parse(stripeSignature, r.Header(stripeSignature))
	if err != nil {
		return nil, err
	}
	d, err := r.Authenticate(timestamp+".", header.Time(timestamp), macs...)
	if err != nil {
		return nil, err
	}
	var id, eventType, object, liveMode, version json.Value
	if err := peek(d.Body, json.Want("id", &id), json.Want("type", &eventType), json.Want("object", &object),
		json.Want("livemode", &liveMode), json.Want("api_version", &version)); err != nil {
		return nil, err
	}
	d.ID, d.Type = string(id.Text()), string(eventType.Text())
	thin := string(object.Text()) == "v2.core.event"
	if d.BodyIsPayload = thin; !thin {
		d.PayloadPath = "data.object"
	}

	switch live, wantVersion := string(liveMode) == "true", strings.TrimSpace(s.APIVersion); {
	case !live && string(liveMode) != "false":
		return nil, malformed("the event has no livemode")
	case !live && s.mode() == "live":
		return nil, fmt.Errorf("%w: a test-mode event came to a live endpoint", hookonce.ErrIgnored)
	case live && s.mode() == "test":
		return nil, fmt.Errorf("%w: a live event came to an endpoint whose Mode is test", hookonce.ErrUnexpectedSource)
	case wantVersion != "" && !thin && !strings.EqualFold(string(version.Text()), wantVersion): // a thin event has no version
		return nil, fmt.Errorf("%w: the event has API version %.50q, not %q", hookonce.ErrUnexpectedSource, version.Text(), wantVersion)
	}
	return d, nil
}

// Sign implements [hookonce.Scheme], with one v1 for each secret.
func (s Stripe) Sign(d *hookonce.Delivery, secrets ...string) (http.Header, error) {
	keys, err := secret.SigningKeys(secrets, s.Key)
	if err != nil {
		return nil, err
	}
	return http.Header{stripeSignature: {header.Sign(d.SignedAt, d.Body, keys...)}}, nil
}
