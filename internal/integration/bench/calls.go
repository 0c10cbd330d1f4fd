package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"strings"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/event/luma"
	"github.com/hookonce/hookonce/event/lumeo"
	"github.com/hookonce/hookonce/event/lumeus"
	"github.com/hookonce/hookonce/hooktest"
)

// repeat is a side that makes one call over and over.
func repeat(op func()) side { return each(make([]struct{}, repeats), func(struct{}) { op() }) }

const repeats = 32

func (b *bench) calls() {
	b.decoding()
	b.bodyCalls()

	b.table("Setting up", "Call", "Time")
	p := lumaProvider
	rc, config, events := p.receiver(), p.config(hookonce.NewMemoryStore()), router(nil)
	for _, call := range []struct {
		name string
		op   func()
	}{
		{"NewReceiver", func() { must(hookonce.NewReceiver(config)) }},
		{"Receiver.Handle", func() { rc.Handle(events) }},
		{"Receiver.Wrap", func() { rc.Wrap(http.NotFoundHandler()) }},
		{"Receiver.SetSecrets", func() { check(rc.SetSecrets("whsec_one", "whsec_two")) }},
		{"Receiver.Rotate", func() { check(rc.Rotate("whsec_new", 0)) }},
		{"hooktest.Sample", func() { hooktest.Sample(p.scheme, p.sample) }},
	} {
		b.row("`"+call.name+"`", b.medians(repeats, repeat(call.op))[0].String())
	}
}

func (b *bench) decoding() {
	b.table("Topic.Decode, on the samples", "Payload", "Body", "Time", "Faster than encoding/json")
	decode(b, lumeoProvider, lumeo.PayoutSettled)
	decode(b, lumaProvider, luma.EventCreated)
	decode(b, lumaProvider, luma.GuestRegistered)
	decode(b, lumaProvider, luma.TicketRegistered)
	decode(b, lumaProvider, luma.GuestRefunded)
	decode(b, lumaProvider, luma.CalendarEventAdded)
	decode(b, lumaProvider, luma.CalendarEventSubmitted)
	decode(b, lumaProvider, luma.CalendarPersonSubscribed)
	decode(b, lumeusProvider, lumeus.Transfer)
	decode(b, lumeusProvider, lumeus.AnyContract)
	decode(b, lumeusProvider, lumeus.BalanceChanged)
	decode(b, lumeusProvider, lumeus.WebhookTest)
}

func decode[T any](b *bench, p provider, topic hookonce.Topic[T]) {
	d := hooktest.NewDelivery(p.scheme, hooktest.Sample(p.scheme, topic))
	standard := func() { check(json.Unmarshal(d.Body, new(envelope[T]))) }
	if d.BodyIsPayload {
		standard = func() { check(json.Unmarshal(d.Body, new(T))) }
	}
	t := b.medians(repeats, repeat(func() { must(topic.Decode(d)) }), repeat(standard))
	b.row("`"+reflect.TypeFor[T]().String()+"`", fmt.Sprint(len(d.Body), " B"), t[0].String(), ratio(t[1], t[0]))
}

// bodyCalls times the other calls whose cost follows the body's size.
func (b *bench) bodyCalls() {
	b.table("Other calls, on Lumeus events", "Call", "256 B", "64 KiB")
	p, ctx := lumeusProvider, context.Background()
	v, events := must(hookonce.NewVerifier(p.scheme, hooktest.Secret)), router(nil)
	drain := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		must(io.Copy(io.Discard, r.Body))
		w.WriteHeader(http.StatusOK)
	})
	var names []string
	cells := map[string][]string{}
	for _, size := range []int{256, 64 << 10} {
		in := b.requests(p, size, true, hooktest.Secret)
		in = in[:min(len(in), 64)]
		var deliveries []*hookonce.Delivery
		var jobs [][]byte
		for _, r := range in {
			d := must(v.Verify(r.header, r.body))
			deliveries, jobs = append(deliveries, d), append(jobs, must(json.Marshal(d)))
		}
		measure := func(name string, s side) {
			if cells[name] == nil {
				names = append(names, name)
			}
			cells[name] = append(cells[name], b.medians(len(in), s)[0].String())
		}
		measure("A request through `Wrap`", serving(in, 200, func() http.Handler { return p.receiver().Wrap(drain) }))
		measure("`Receiver.Process`, typed", func() func() {
			rc := p.receiver()
			return each(deliveries, func(d *hookonce.Delivery) { expect(must(rc.Process(ctx, d, events)), hookonce.OutcomeHandled) })()
		})
		measure("`Router.HandleDelivery`", each(deliveries, func(d *hookonce.Delivery) { check(events.HandleDelivery(ctx, d)) }))
		measure("A `Delivery` to JSON", each(deliveries, func(d *hookonce.Delivery) { must(json.Marshal(d)) }))
		measure("A `Delivery` from JSON", each(jobs, func(job []byte) { check(json.Unmarshal(job, new(hookonce.Delivery))) }))
		measure("`Lumeus.UnverifiedDelivery`", each(in, func(r request) { must(p.scheme.(hookonce.Lumeus).UnverifiedDelivery(r.body)) }))
		measure("`hooktest.NewRequest`", each(in, func(r request) { hooktest.NewRequest("/", p.scheme, hooktest.Secret, r.body) }))
		measure("`hooktest.NewDelivery`", each(in, func(r request) { hooktest.NewDelivery(p.scheme, r.body) }))
		measure("`hooktest.Explain`, when nothing fits", each(in, func(r request) {
			expect(strings.HasPrefix(hooktest.Explain(p.scheme, []string{"whsec_other"}, r.header, r.body), "None"), true)
		}))
	}
	for _, name := range names {
		b.row(append([]string{name}, cells[name]...)...)
	}
}
