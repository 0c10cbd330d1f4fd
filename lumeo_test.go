package hookonce_test

import (
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/event/lumeo"
	"github.com/hookonce/hookonce/hooktest"
)

func TestIdentity(t *testing.T) {
	v := newVerifier(t, hookonce.Lumeo{}, secret)
	for id, cause := range map[string]string{
		strconv.Quote(strings.Repeat("x", 512)): "",
		`"é/%:{}'"`:                             "",
		`-1.50e3`:                               "",
		strconv.Quote(strings.Repeat("x", 513)): "over 512 bytes",
		`"a\nb"`:                                "control character",
		`"a\u0085"`:                             "control character",
		`"\ud800"`:                              "broken UTF-8",
		"\"\xff\"":                              "broken UTF-8",
		`""`:                                    "no id",
		`null`:                                  "no id",
		`{"a":1}`:                               "no id",
	} {
		d, err := v.Verify(sign(t, hooktest.NewEvent(hookonce.Lumeo{}, secret, []byte(`{"\u0069d":`+id+`,"type":"t"}`))))
		if cause == "" {
			require.NoError(t, err)
			assert.Equal(t, strings.Trim(id, `"`), d.ID)
			continue
		}
		require.ErrorIs(t, err, hookonce.ErrMalformedEvent, id)
		require.ErrorContains(t, err, cause)
	}
}

func TestAnUnhandledPayoutRunsOnceAHandlerIsAdded(t *testing.T) {
	events := hookonce.NewRouter()
	handler, review := newRig(t, hookonce.Lumeo{}).Handle(events), sample(hookonce.Lumeo{}, lumeo.PayoutManualReview)
	requireAnswer(t, serve(handler, review.Request("/")), 500, "no_handler")

	var calls []string
	hookonce.On(events, lumeo.PayoutManualReview, notes[lumeo.Payout](&calls, "review"))
	assert.Equal(t, 204, deliver(handler, review))
	assert.Equal(t, []string{"review"}, calls)
}

func TestEveryPayoutNeedsAPaymentID(t *testing.T) {
	for _, topic := range hooktest.SampleTopics(hookonce.Lumeo{}) {
		_, err := hookonce.Topic[lumeo.Payout](topic).Decode(hooktest.NewDelivery(hookonce.Lumeo{}, []byte(`{"id":1,"type":"`+topic+`","data":{}}`)))
		require.ErrorIs(t, err, hookonce.ErrDecodeFailed)
		require.ErrorContains(t, err, "no paymentId")
	}
}
