package main

import (
	"fmt"
	"math/rand/v2"
	"strings"
)

// A writer makes up JSON bodies of a given size, no two alike.
type writer struct {
	*rand.Rand
	typeFirst bool
}

var (
	plainWords = strings.Fields("the annual meeting of a harbour club with talks and supper for all members on Friday near central station")
	otherWords = []string{`\"quoted\"`, `line\nbreak`, `caf\u00e9`, `a\/b`, "Inês", "Straße", "東京", "🎟️"}
)

// text returns n bytes of a JSON string's content. One word in eight is escaped or not ASCII.
func (w writer) text(n int) string {
	var text strings.Builder
	for {
		words := plainWords
		if w.IntN(8) == 0 {
			words = otherWords
		}
		word := words[w.IntN(len(words))] + " "
		if text.Len()+len(word) > n {
			return text.String() + strings.Repeat(".", max(n-text.Len(), 0))
		}
		text.WriteString(word)
	}
}

func (w writer) id(prefix string) string { return fmt.Sprintf("%s%016x", prefix, w.Uint64()) }

// list returns items, with commas between, that fill up to room bytes.
func list(room int, item func() string) string {
	var items []string
	for next := item(); len(next) < room; next = item() {
		items = append(items, next)
		room -= len(next) + 1
	}
	return strings.Join(items, ",")
}

// object joins the members that name an event to the rest, whose "…" becomes
// as much text as makes up the size.
func (w writer) object(size int, identity, rest string) []byte {
	body := "{" + rest + "," + identity + "}"
	if w.typeFirst {
		body = "{" + identity + "," + rest + "}"
	}
	return []byte(strings.Replace(body, "…", w.text(size-len(body)+len("…")), 1))
}

// payout grows by members that lumeo.Payout does not have, so both sides skip them.
func (w writer) payout(size int) []byte {
	lines := list(size*3/4-160, func() string {
		return fmt.Sprintf(`{"ref":%q,"amount":%d,"final":true,"label":"%s"}`, w.id("ln_"), w.IntN(1e6), w.text(10+w.IntN(50)))
	})
	return w.object(size, fmt.Sprintf(`"id":%q,"type":"payout.settled"`, w.id("evt_")),
		fmt.Sprintf(`"data":{"paymentId":%q,"lines":[%s],"note":"…"}`, w.id("pay_"), lines))
}

// guest grows by tickets, answers and the event's description, which both sides decode.
func (w writer) guest(size int) []byte {
	tickets := list(size*2/5-100, func() string {
		return fmt.Sprintf(`{"id":%q,"name":"%s","amount":%d,"amount_tax":0,"currency":"usd","is_captured":true,"checked_in_at":null}`,
			w.id("tkt-"), w.text(8+w.IntN(16)), w.IntN(1e4))
	})
	answers := list(size*2/5-100, func() string {
		return fmt.Sprintf(`{"question_id":%q,"label":"%s","question_type":"text","value":"%s"}`, w.id("q"), w.text(10+w.IntN(30)), w.text(w.IntN(80)))
	})
	return w.object(size, `"type":"guest.registered"`, fmt.Sprintf(
		`"data":{"id":%q,"user_name":"%s","registered_at":"2026-12-30T09:15:42.000Z","event_tickets":[%s],"registration_answers":[%s],"event":{"description":"…"}}`,
		w.id("gst-"), w.text(16), tickets, answers))
}

// contractEvent is the one Lumeus event that can be large. It grows by its data, twice over.
func (w writer) contractEvent(size int) []byte {
	entries := list(size/2-128, func() string {
		return fmt.Sprintf(`{"key":"%s","amount":"%d","live":false}`, w.text(8+w.IntN(40)), w.Uint64())
	})
	return w.object(size,
		fmt.Sprintf(`"id":"testnet:%d:ce:6:0:0","kind":"contract_event","type":"swap","network":"testnet"`, w.Int64N(1e12)),
		fmt.Sprintf(`"ledger":%d,"closed_at":"2026-12-30T09:15:42Z","topics":["swap"],"data":[%s],"data_xdr":%q,"memo":"…"`,
			w.IntN(1e7), entries, strings.Repeat("AAAADwAAAARzd2Fw", max(size*2/5-100, 0)/16)))
}
