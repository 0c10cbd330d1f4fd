package hookonce_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/event/luma"
	"github.com/hookonce/hookonce/event/lumeo"
	"github.com/hookonce/hookonce/event/lumeus"
	"github.com/hookonce/hookonce/hooktest"
)

// notes returns a handler that appends name to calls.
func notes[T any](calls *[]string, name string) func(context.Context, hookonce.Event[T]) error {
	return func(context.Context, hookonce.Event[T]) error {
		*calls = append(*calls, name)
		return nil
	}
}

func TestFallback(t *testing.T) {
	for answer, status := range map[error]int{nil: 204, hookonce.ErrNoHandler: 500} {
		events := hookonce.NewRouter()
		events.Fallback(func(context.Context, *hookonce.Delivery) error { return answer })
		w := serve(newRig(t, hookonce.Lumeo{}).Handle(events), lumeoProvider.event().Request("/"))
		requireAnswer(t, w, status, hookonce.Code(answer))
	}
}

func TestAFailureJoinedToNoHandlerIsNotAcknowledged(t *testing.T) {
	down, none := errors.New("down"), fmt.Errorf("mail: %w", hookonce.ErrNoHandler)
	for answer, status := range map[error]int{errors.Join(none, none): 204, errors.Join(none, down): 500, fmt.Errorf("%w: %w", down, none): 500} {
		h := hookonce.HandlerFunc(func(context.Context, *hookonce.Delivery) error { return answer })
		assert.Equal(t, status, deliver(newRig(t, hookonce.Luma{}).Handle(h), lumaProvider.event()), answer)
	}
}

func TestATopicInTheWrongCaseIsNotAcknowledged(t *testing.T) {
	var calls []string
	events := hookonce.NewRouter()
	hookonce.On(events, "Transfer", notes[lumeus.TokenTransfer](&calls, "transfer"))
	hookonce.On(events, lumeus.Contract("swap"), notes[lumeus.ContractEvent](&calls, "swap"))
	rc := newRig(t, testnet)
	requireAnswer(t, serve(rc.Handle(events), lumeusProvider.event().Request("/")), 500, "decode_failed")
	require.ErrorContains(t, rc.last().Err, `spelled "Transfer"`)
	assert.Equal(t, 204, deliver(rc.Handle(events), sample(testnet, lumeus.Contract("Swap"))))
	assert.Empty(t, calls)
}

type fussy struct{}

func (fussy) CheckPayload(string) error { return errors.New("never good enough") }

func TestPayloadMethodsOfAUsersType(t *testing.T) {
	require.ErrorContains(t, lumeoProvider.event().Delivery().Decode(new(fussy)), "never good enough")

	var calls []string
	events := hookonce.NewRouter()
	hookonce.On(events, "transfer", notes[struct{ *lumeus.TokenTransfer }](&calls, "transfer"))
	require.NoError(t, events.HandleDelivery(t.Context(), lumeusProvider.event().Delivery()))
	assert.Equal(t, []string{"transfer"}, calls)
	requireOutcome(t, hookonce.OutcomeRejected, hookonce.ErrUnexpectedSource)(
		newRig(t, hookonce.Luma{}).Process(t.Context(), lumaProvider.event().Delivery(), events))
}

func TestMistakesInRoutingAreLoud(t *testing.T) {
	var calls []string
	events := hookonce.NewRouter()
	guest := notes[luma.Guest](&calls, "guest")
	hookonce.On(events, luma.GuestRegistered, guest)
	assert.PanicsWithValue(t, `hookonce: topic "guest.registered" is registered twice`, func() { hookonce.On(events, luma.GuestRegistered, guest) })
	assert.PanicsWithValue(t, `hookonce: On needs a function, and a topic with no white space around it, not "a "`, func() { hookonce.On(events, "a ", guest) })

	rc := newRig(t, testnet)
	assert.PanicsWithError(t, `hookonce: unexpected_source: the events are from "lumeus", and all of the router's topics are another provider's`,
		func() { rc.Handle(events) })
	requireOutcome(t, hookonce.OutcomeRejected, hookonce.ErrUnexpectedSource)(rc.Process(t.Context(), lumeusProvider.event().Delivery(), events))

	hookonce.On(events, lumeo.PayoutFailed, notes[lumeo.Payout](&calls, "payout"))
	lookalike := hooktest.NewEvent(hookonce.Lumeo{}, secret, []byte(`{"id":1,"type":"guest.registered","data":{}}`))
	rc = newRig(t, hookonce.Lumeo{})
	requireAnswer(t, serve(rc.Handle(events), lookalike.Request("/")), 500, "decode_failed")
	require.ErrorContains(t, rc.last().Err, `for provider "luma"`)
	assert.Empty(t, calls)

	_, err := hookonce.Topic[*luma.Guest]("guest.registered").Decode(lookalike.Delivery())
	require.ErrorContains(t, err, `for provider "luma"`)
	require.ErrorContains(t, lookalike.Delivery().Decode(new(luma.Guest)), `for provider "luma"`)
}

func TestMeaninglessPayloadsFailWithEitherDecoder(t *testing.T) {
	for _, unmarshal := range []func([]byte, any) error{nil, json.Unmarshal} {
		var calls []string
		events := &hookonce.Router{Unmarshal: unmarshal}
		hookonce.On(events, lumeo.PayoutSettled, notes[lumeo.Payout](&calls, "settled"))
		hookonce.On(events, lumeo.PayoutFailed, notes[lumeo.Payout](&calls, "failed"))
		hookonce.On(events, lumeus.Transfer, notes[lumeus.TokenTransfer](&calls, "transfer"))
		const settled, transfer = `{"id":1,"type":"payout.settled"`, `{"id":"1","kind":"token_transfer","type":"transfer","network":"testnet"`
		for body, cause := range map[string]string{
			settled + `}`:                               `no "data"`,
			settled + `,"data":null}`:                   `no "data"`,
			settled + `,"data":{"paymentId":null}}`:     "no paymentId",
			settled + `,"data":[]}`:                     "lumeo.Payout",
			settled + `,"data":{"paymentId":"p"}`:       "JSON",
			settled + `,"data":{"paymentId":"p"}} more`: "JSON",
			transfer + `}`:                              "amount_raw",
			transfer + `,"amount_raw":"1.5"}`:           "amount_raw",
		} {
			var scheme hookonce.Scheme = hookonce.Lumeo{}
			if cause == "amount_raw" {
				scheme = testnet
			}
			err := events.HandleDelivery(t.Context(), hooktest.NewDelivery(scheme, []byte(body)))
			require.ErrorIs(t, err, hookonce.ErrDecodeFailed, body)
			require.ErrorContains(t, err, cause)
		}
		require.NoError(t, events.HandleDelivery(t.Context(), hooktest.NewDelivery(hookonce.Lumeo{}, []byte(`{"data":{"paymentId":"p"},"id":1,"type":"payout.failed"}`))))
		assert.Equal(t, []string{"failed"}, calls)
	}
}

func TestADuplicateOrForgeryIsNotDecoded(t *testing.T) {
	decodes := 0
	events := &hookonce.Router{Unmarshal: func(text []byte, v any) error {
		decodes++
		return json.Unmarshal(text, v)
	}}
	hookonce.On(events, luma.GuestRegistered, notes[luma.Guest](new([]string), ""))
	handler := newRig(t, hookonce.Luma{}).Handle(events)
	assert.Equal(t, 204, deliver(handler, lumaProvider.event()))
	assert.Equal(t, 204, deliver(handler, lumaProvider.event()))
	assert.Equal(t, 401, deliver(handler, hooktest.NewEvent(hookonce.Luma{}, "whsec_x", hooktest.Sample(hookonce.Luma{}, luma.GuestRegistered))))
	assert.Equal(t, 1, decodes)
}

func requireFillsLikeEncodingJSON[T any](t *testing.T, data string) {
	t.Helper()
	var want T
	wantErr := json.Unmarshal([]byte(data), &want)
	e, err := hookonce.Topic[T]("t").Decode(hooktest.NewDelivery(hookonce.Luma{}, []byte(`{"type":"t","data":`+data+`}`)))
	if wantErr != nil {
		require.ErrorIs(t, err, hookonce.ErrDecodeFailed, data)
		assert.NotContains(t, err.Error(), "private")
		return
	}
	require.NoError(t, err, data)
	assert.Equal(t, want, e.Data, data)
}

func TestAUsersStructFillsAsWithEncodingJSON(t *testing.T) {
	type Embedded struct{ Inner string }
	type plain struct {
		*Embedded
		UserName string
		Wait     time.Duration
		Raw      json.RawMessage
		Bytes    []byte
		Pair     [2]int
		At       *time.Time
		Addr     netip.Addr
		Any      any
		ByID     map[int]string
		Skipped  string `json:"-"`
	}
	type numbers struct {
		plain
		N  json.Number
		Ns map[string][]*json.Number
	}
	type quoted struct {
		numbers
		I    int64       `json:"i,string"`
		B    *bool       `json:"b,string"`
		Q    json.Number `json:"q,string"`
		List []int       `json:"list,string"` //nolint:staticcheck // a common mistake, which encoding/json ignores
	}
	for _, data := range []string{
		`{"username":"Zoë \ud83d","INNER":"` + "\xff" + `","user_name":"x","Wait":1500,"Raw":{ "a" : [1] },"Skipped":"x"}`,
		`{"Bytes":"aGk=","Pair":[1,2,3],"At":"2027-01-01T00:00:00+01:00","Addr":"127.0.0.1","Any":{"a":[1,null]},"ByID":{"7":"x"}}`,
		`{"UserName":"a","UserName":"b","Wait":null,"Raw":null,"At":null,"N":null,"i":null}`,
		`{"N":123456789012345678901234567890.10,"Ns":{"a":[1e400,null,"2"]}}`,
		`{"i":"9007199254740993","b":"true","q":"1.50","list":[1]}`,
		`{"N":"private"}`, `{"Wait":"private"}`, `{"At":"private"}`, `{"Addr":"private"}`, `{"i":"private"}`, `{"i":1}`, `"private"`,
	} {
		requireFillsLikeEncodingJSON[plain](t, data)
		requireFillsLikeEncodingJSON[*plain](t, data)
		requireFillsLikeEncodingJSON[numbers](t, data)
		requireFillsLikeEncodingJSON[quoted](t, data)
		requireFillsLikeEncodingJSON[map[string]json.RawMessage](t, data)
	}
}

func TestAnotherProvidersRouterRefusesBehindADecorator(t *testing.T) {
	for _, fallback := range []bool{false, true} {
		payouts := hookonce.NewRouter()
		hookonce.On(payouts, lumeo.PayoutSettled, notes[lumeo.Payout](nil, ""))
		if fallback {
			payouts.Fallback(new(counter).HandleDelivery)
		}
		for _, p := range []provider{lumaProvider, lumeusProvider} {
			rc := newRig(t, p.scheme)
			assert.Equal(t, 500, deliver(rc.Handle(hookonce.HandlerFunc(payouts.HandleDelivery)), p.event()))
			require.ErrorIs(t, rc.last().Err, hookonce.ErrUnexpectedSource)
		}
	}
}
