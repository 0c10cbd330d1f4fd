// Package luma holds the topics and payloads of Luma's calendar, event, guest and
// ticket webhooks.
//
// A field that is null or absent keeps its zero value. Where zero would mean
// something else, the field is a pointer. Fields with a fixed set of values are plain
// strings, because Luma adds new values. A currency is spelled like "usd" or "solana_usdc".
package luma

import "github.com/hookonce/hookonce"

// Luma's events. One registration sends GuestRegistered, GuestUpdated and a
// TicketRegistered for each ticket, at the same time and in any order.
const (
	EventCreated hookonce.Topic[Event] = "event.created"
	// EventUpdated is also sent when a ticket type changes, but not when a guest registers.
	EventUpdated  hookonce.Topic[Event] = "event.updated"
	EventCanceled hookonce.Topic[Event] = "event.canceled"

	// GuestRegistered comes once for a person, and again if they cancel and return.
	GuestRegistered hookonce.Topic[Guest] = "guest.registered"
	// GuestUpdated is also sent for a new registration and a check-in, but not when a guest edits their profile.
	GuestUpdated hookonce.Topic[Guest] = "guest.updated"
	// GuestRefunded is sent for partial refunds too, but not for refunds made in Stripe's dashboard.
	GuestRefunded hookonce.Topic[GuestRefund] = "guest.refunded"
	// TicketRegistered comes once for each ticket.
	TicketRegistered hookonce.Topic[GuestTicket] = "ticket.registered"

	CalendarEventAdded         hookonce.Topic[Listing]    = "calendar.event.added"
	CalendarEventSubmitted     hookonce.Topic[Submission] = "calendar.event.submitted"
	CalendarPersonSubscribed   hookonce.Topic[Person]     = "calendar.person.subscribed"
	CalendarPersonUnsubscribed hookonce.Topic[Person]     = "calendar.person.unsubscribed"
)

const provider = "luma"

// WebhookProvider implements [hookonce.Payload].
func (*Event) WebhookProvider() string { return provider }

// WebhookProvider implements [hookonce.Payload].
func (*Guest) WebhookProvider() string { return provider }

// WebhookProvider implements [hookonce.Payload].
func (*Listing) WebhookProvider() string { return provider }

// WebhookProvider implements [hookonce.Payload].
func (*Person) WebhookProvider() string { return provider }
