package hookonce

import (
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// A Delivery is one authentic event. It holds no secret or signature, and it
// survives encoding/json with its body byte for byte, so it can wait in any queue.
type Delivery struct {
	// Version is the format of the JSON form.
	Version FormatVersion `json:"version"`
	// ID identifies the event. Every retry and redelivery has the same one.
	ID string `json:"id"`
	// Type is the provider's name for the event. A Lumeus event that is not a
	// token transfer, a balance or a test has "<kind>:<type>".
	Type string `json:"type"`
	// Test marks an event that the provider made up to try the endpoint.
	Test bool `json:"test,omitzero"`
	// Body is the request body, exactly as received.
	Body []byte `json:"body"`
	// BodyIsPayload says that the payload is the whole body, not its "data" member.
	BodyIsPayload bool `json:"body_is_payload,omitzero"`

	// Provider is "lumeo", "luma", "lumeus" or the name of a scheme of your own.
	Provider string `json:"provider"`
	// Network is "testnet" or "mainnet" for Lumeus, and empty for Lumeo and Luma.
	Network string `json:"network,omitzero"`
	// Receiver is the name of the receiver that first took the delivery in.
	// It is empty for one that comes straight from a [Verifier].
	Receiver string `json:"receiver,omitzero"`
	// SignedAt is the signed time of this attempt, or zero where none is signed.
	SignedAt time.Time `json:"signed_at,omitzero"`
	// SecretIndex is the position of the secret that matched, in the list as given.
	SecretIndex int `json:"secret_index,omitzero"`
	// Lumeus is the signed context of a Lumeus webhook, and otherwise nil.
	Lumeus *LumeusContext `json:"lumeus,omitzero"`
}

// FormatVersion numbers the JSON form of a [Delivery]. This release writes 1.
type FormatVersion int

const formatVersion FormatVersion = 1

// UnmarshalJSON refuses a delivery that a later release wrote in a newer format.
func (v *FormatVersion) UnmarshalJSON(text []byte) error {
	// Not a method of Delivery: a struct that embeds one would inherit it, and lose its own fields.
	n, err := strconv.Atoi(string(text))
	if err != nil || n < 0 || FormatVersion(n) > formatVersion {
		return fmt.Errorf("hookonce: the delivery has format version %.20s, and this release reads up to %d: upgrade hookonce", text, formatVersion)
	}
	*v = FormatVersion(n)
	return nil
}

func newDelivery(rules *Rules) *Delivery {
	return &Delivery{Version: formatVersion, Provider: rules.Provider, Network: rules.Network}
}

const maxIDBytes = 512

// normalize makes sure that every store and queue can hold ID and Type.
func (d *Delivery) normalize() error {
	switch {
	case d.Type == "":
		return fmt.Errorf("%w: the event has no type", ErrMalformedEvent)
	case d.ID == "":
		return fmt.Errorf("%w: the event has no id", ErrMalformedEvent)
	case len(d.ID) > maxIDBytes:
		return fmt.Errorf("%w: the event id is over %d bytes", ErrMalformedEvent, maxIDBytes)
	case !isPlainText(d.ID):
		return fmt.Errorf("%w: the event id has a control character or broken UTF-8", ErrMalformedEvent)
	}
	// A contract names its own events, and PostgreSQL's jsonb refuses NUL.
	d.Type = strings.ReplaceAll(d.Type, "\x00", "\ufffd")
	return nil
}

// isPlainText refuses U+FFFD too: different broken ids all decode to it.
func isPlainText(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return unicode.IsControl(r) || r == utf8.RuneError })
}

// malformed is the error for an authentic body that cannot be read.
func malformed(cause error) error { return fmt.Errorf("%w: the body: %w", ErrMalformedEvent, cause) }
