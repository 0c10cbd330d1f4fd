// Package lumeo holds the topics and the payload of Lumeo's payout events.
//
// Events come in any order, so "settled" can arrive before "confirmed".
package lumeo

import (
	"errors"

	"github.com/hookonce/hookonce"
)

// Lumeo's events. An event that has no handler fails, so that Lumeo retries it.
const (
	PayoutConfirmed hookonce.Topic[Payout] = "payout.confirmed"
	PayoutSettled   hookonce.Topic[Payout] = "payout.settled"
	PayoutFailed    hookonce.Topic[Payout] = "payout.failed"
	// PayoutManualReview means that the payout is stuck, and neither settled nor failed.
	PayoutManualReview hookonce.Topic[Payout] = "payout.manual_review"
)

// Payout has the one field that Lumeo documents. For others that you see,
// embed it in a struct of your own and declare a [hookonce.Topic] for that.
type Payout struct {
	PaymentID string `json:"paymentId"`
}

// WebhookProvider implements [hookonce.Payload].
func (*Payout) WebhookProvider() string { return "lumeo" }

// CheckPayload refuses a payout that has no PaymentID.
func (p *Payout) CheckPayload(string) error {
	if p == nil || p.PaymentID == "" {
		return errors.New("the payout has no paymentId")
	}
	return nil
}
