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
	CheckInQRCode string `json:"check_in_qr_code"` // grants entry: keep it out of logs

	// ApprovalStatus is approved, pending_approval, invited, declined, waitlist or session.
	ApprovalStatus string     `json:"approval_status"`
	InvitedAt      *time.Time `json:"invited_at"`
	JoinedAt       *time.Time `json:"joined_at"`
	RegisteredAt   *time.Time `json:"registered_at"`

	EthAddress    string `json:"eth_address"`
	SolanaAddress string `json:"solana_address"`
	UTMSource     string `json:"utm_source"`

	RegistrationAnswers []Answer `json:"registration_answers"`
	EventTickets        []Ticket `json:"event_tickets"`
	EventTicketOrders   []Order  `json:"event_ticket_orders"`
	Event               Event    `json:"event"`
}

// GuestTicket is a guest with one of their tickets. Tell tickets apart by
// EventTicket.ID: ID names the guest.
type GuestTicket struct {
	Guest
	EventTicket Ticket `json:"event_ticket"`
}

// GuestRefund is a guest with a refund that a host made to them.
type GuestRefund struct {
	Guest
	Refund Refund `json:"refund"`
}

// Refund is money paid back. Its fields are unconfirmed.
type Refund struct {
	Amount             Number `json:"amount"`
	Currency           string `json:"currency"`
	EventTicketOrderID string `json:"event_ticket_order_id"`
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
	CheckedInAt       *time.Time `json:"checked_in_at"` // nil: not checked in
}

// Order is one purchase of tickets. Luma does not state the unit of its amounts.
type Order struct {
	ID             string  `json:"id"`
	Amount         Number  `json:"amount"`
	AmountDiscount Number  `json:"amount_discount"`
	AmountTax      Number  `json:"amount_tax"`
	AmountRefunded Number  `json:"amount_refunded"` // unconfirmed
	Currency       string  `json:"currency"`
	IsCaptured     bool    `json:"is_captured"`
	CouponInfo     *Coupon `json:"coupon_info"`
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
