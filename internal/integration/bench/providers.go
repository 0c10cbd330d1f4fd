package main

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/event/luma"
	"github.com/hookonce/hookonce/event/lumeo"
	"github.com/hookonce/hookonce/event/lumeus"
	"github.com/hookonce/hookonce/hooktest"
)

// A provider is everything that differs between the three comparisons.
type provider struct {
	name      string
	scheme    hookonce.Scheme
	body      func(w writer, size int) []byte
	sample    string // the topic of its most usual event
	shaPasses int    // over the body, in Verify
	peerCheck func(http.Header, []byte) error
	// usual is the usual handler, for the sample's type or for body's.
	usual      func(sample bool) http.Handler
	headerType string // for a sender whose type is a header
}

var (
	lumeoProvider = provider{
		"Lumeo", hookonce.Lumeo{}, writer.payout, "payout.settled", 1, githubCheck,
		func(bool) http.Handler {
			return usualHandler(githubCheck, func(_ http.Header, e *envelope[lumeo.Payout]) string { return e.ID })
		}, "",
	}
	lumaProvider = provider{
		"Luma", hookonce.Luma{}, writer.guest, "guest.registered", 1, stripeCheck,
		func(bool) http.Handler {
			return usualHandler(stripeCheck, func(h http.Header, _ *envelope[luma.Guest]) string { return h.Get("Webhook-Id") })
		}, "",
	}
	lumeusProvider = provider{
		"Lumeus", hookonce.Lumeus{Network: "testnet"}, writer.contractEvent, "transfer", 2, lumeusCheck,
		func(sample bool) http.Handler {
			if sample {
				return usualHandler(lumeusCheck, func(_ http.Header, e *lumeus.TokenTransfer) string { return e.ID })
			}
			return usualHandler(lumeusCheck, func(_ http.Header, e *lumeus.ContractEvent) string { return e.ID })
		}, "",
	}
	providers = []provider{lumeoProvider, lumaProvider, lumeusProvider}
)

// sampleSize stands for hooktest's sample, which has every field and was not made for timing.
const sampleSize = 0

var sizes = []int{256, 1 << 10, 16 << 10, 64 << 10}

type request struct {
	header http.Header
	body   []byte
}

// requests returns different signed events. They are few enough to stay in the
// processor's cache, as a request does that a server has just read.
func (b *bench) requests(p provider, size int, typeFirst bool, secret string) []request {
	w := writer{rand.New(rand.NewPCG(1, uint64(size))), typeFirst}
	requests := make([]request, min(b.maxRequests, 4<<20/max(size, 1)))
	for i := range requests {
		var event hooktest.Event
		if size == sampleSize {
			// Luma's events must differ in the body too, or they would be replays.
			body := hooktest.Sample(p.scheme, p.sample)
			event = hooktest.NewEvent(p.scheme, secret, fmt.Appendf(body[:len(body)-1], `,"n":%d}`, i)).Twin()
		} else {
			body := p.body(w, size)
			expect(len(body), size)
			event = hooktest.NewEvent(p.scheme, secret, body).WithType(p.headerType)
		}
		var err error
		requests[i].header, requests[i].body, err = event.Sign()
		check(err)
	}
	return requests
}

func sizeName(size int) string {
	switch {
	case size == sampleSize:
		return "sample"
	case size < 1<<10:
		return fmt.Sprint(size, " B")
	}
	return fmt.Sprint(size>>10, " KiB")
}

func (p provider) config(store hookonce.Store) hookonce.Config {
	return hookonce.Config{
		Name: "bench", Scheme: p.scheme, Secrets: []string{hooktest.Secret}, Store: store, Logger: slog.New(slog.DiscardHandler),
	}
}

func (p provider) receiver() *hookonce.Receiver {
	return must(hookonce.NewReceiver(p.config(hookonce.NewMemoryStore())))
}

func ignore[T any](context.Context, hookonce.Event[T]) error { return nil }

// router decodes each event that is timed, and fails on any other.
func router(unmarshal func([]byte, any) error) *hookonce.Router {
	r := hookonce.NewRouter()
	r.Unmarshal = unmarshal
	hookonce.On(r, lumeo.PayoutSettled, ignore)
	hookonce.On(r, luma.GuestRegistered, ignore)
	hookonce.On(r, lumeus.Transfer, ignore)
	hookonce.On(r, lumeus.AnyContract, ignore)
	r.Fallback(func(_ context.Context, d *hookonce.Delivery) error { return fmt.Errorf("unexpected type %q", d.Type) })
	return r
}
