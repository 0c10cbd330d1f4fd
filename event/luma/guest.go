package luma

import (
	"encoding/json"
	"time"
)

// Guest is one person's registration for one event.
type Guest struct {
	ID            string `json:"id"`
	UserID        string `json:"user_id"`
	UserEmail     string `json:"user_email"`
	UserName      string `json:"user_name"`
	UserFirstName string `json:"user_first_name"`
	UserLastName  string `json:"user_last_name"`
	PhoneNumber   string `json:"phone_number"`
	CheckInQRCode string `json:"check_in_qr_code"` // It lets its holder in, so keep it out of logs.

	// ApprovalStatus is approved, pending_approval, invited, declined, waitlist or session.
	ApprovalStatus string     `json:"approval_status"`
	InvitedAt      *time.Time `json:"invited_at"`
	JoinedAt       *time.Time `json:"joined_at"`
	RegisteredAt   *time.Time `json:"registered_at"`

	EthAddress    string `json:"eth_address"`
	SolanaAddress string `json:"solana_address"`
	UTMSource     string `json:"utm_source"`
	// AttributionParams holds the tracking parameters of the link that the guest came by.
	AttributionParams map[string]string `json:"attribution_params"`
	// Deprecated: Luma has deprecated it.
	CustomSource string `json:"custom_source,omitzero"`

	RegistrationAnswers []Answer `json:"registration_answers"`
	EventTickets        []Ticket `json:"event_tickets"`
	EventTicketOrders   []Order  `json:"event_ticket_orders"`
	Event               Event    `json:"event"`
}

// GuestTicket is a guest with one of their tickets. ID is the id of the guest, so
// use EventTicket.ID to tell tickets apart.
type GuestTicket struct {
	Guest
	EventTicket Ticket `json:"event_ticket"`
}

// GuestRefund is a guest with a refund that a host made to them.
type GuestRefund struct {
	Guest
	Refund Refund `json:"refund"`
}

// Refund is money that was paid back.
type Refund struct {
	Amount   Number `json:"amount"` // in minor units, such as cents
	Currency string `json:"currency"`
	// EventTicketOrderID is empty if all of the guest's charges were refunded.
	EventTicketOrderID string `json:"event_ticket_order_id"`
	// InvalidatedEventTicketIDs lists the tickets that the refund made invalid.
	InvalidatedEventTicketIDs []string `json:"invalidated_event_ticket_ids"`
}

// Ticket admits one person. Luma does not state the unit of its amounts.
type Ticket struct {
	ID                string     `json:"id"`
	Name              string     `json:"name"`
	EventTicketTypeID string     `json:"event_ticket_type_id"`
	Amount            Number     `json:"amount"`
	AmountDiscount    Number     `json:"amount_discount"`
	AmountTax         Number     `json:"amount_tax"`
	Currency          string     `json:"currency"`
	IsCaptured        bool       `json:"is_captured"`
	CheckedInAt       *time.Time `json:"checked_in_at"` // It is nil until the guest checks in.
	// Deprecated: Luma has replaced it with ID.
	APIID string `json:"api_id,omitzero"`
}

// Order is one purchase of tickets. Its amounts are in minor units, such as cents.
type Order struct {
	ID             string  `json:"id"`
	Amount         Number  `json:"amount"`
	AmountDiscount Number  `json:"amount_discount"`
	AmountTax      Number  `json:"amount_tax"`
	AmountRefunded Number  `json:"amount_refunded"` // the sum of all refunds so far
	Currency       string  `json:"currency"`
	IsCaptured     bool    `json:"is_captured"`
	CouponInfo     *Coupon `json:"coupon_info"`
	// Deprecated: Luma has replaced it with ID.
	APIID string `json:"api_id,omitzero"`
}

// Coupon is the discount on an order.
type Coupon struct {
	APIID      string `json:"api_id"`
	Code       string `json:"code"`
	PercentOff Number `json:"percent_off"`
	CentsOff   Number `json:"cents_off"`
	Currency   string `json:"currency"`
}

// Answer is a guest's answer to a [Question]. One question type can give values
// of several shapes, so each method reports whether the value has its shape.
type Answer struct {
	QuestionID   string          `json:"question_id"`
	Label        string          `json:"label"`
	QuestionType string          `json:"question_type"`
	Value        json.RawMessage `json:"value,omitzero"`
	// Multiple and Multiline are those of the [Question].
	Multiple  bool `json:"multiple"`
	Multiline bool `json:"multiline"`
}

// Company is the answer to a question about work.
type Company struct {
	Company  string `json:"company"`
	JobTitle string `json:"job_title"`
}

// Text returns the value if it is a string.
func (a Answer) Text() (string, bool) { return valueAs[string](a) }

// Bool returns the value if it is true or false.
func (a Answer) Bool() (value, ok bool) { return valueAs[bool](a) }

// Choices returns the value if it is an array of strings.
func (a Answer) Choices() ([]string, bool) { return valueAs[[]string](a) }

// Company returns the value if it is an object.
func (a Answer) Company() (Company, bool) { return valueAs[Company](a) }

func valueAs[T any](a Answer) (zero T, ok bool) {
	var value *T
	if err := json.Unmarshal(a.Value, &value); err != nil || value == nil {
		return zero, false
	}
	return *value, true
}
