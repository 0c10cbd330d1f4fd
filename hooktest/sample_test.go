package hooktest_test

import (
	"encoding/json"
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

// requireHolds checks that every member of want is in got. A null may have become a zero value.
func requireHolds(t *testing.T, path string, want, got any) {
	switch want := want.(type) {
	case nil:
	case map[string]any:
		require.IsType(t, want, got, path)
		for name, value := range want {
			require.Contains(t, got, name, path)
			requireHolds(t, path+"/"+name, value, got.(map[string]any)[name])
		}
	case []any:
		require.Len(t, got, len(want), path)
		for i, value := range want {
			requireHolds(t, path, value, got.([]any)[i])
		}
	case string:
		if at, err := time.Parse(time.RFC3339, want); err == nil {
			want = at.UTC().Format(time.RFC3339Nano)
		}
		require.Equal(t, want, got, path)
	default:
		require.Equal(t, want, got, path)
	}
}

// fits checks a topic's payload type against its sample, both ways, and returns the topic.
func fits[T any](t *testing.T, s hookonce.Scheme, topic hookonce.Topic[T]) string {
	d := hooktest.NewDelivery(s, hooktest.Sample(s, topic))
	e, err := topic.Decode(d)
	require.NoError(t, err)
	require.Equal(t, d.Provider, any(&e.Data).(hookonce.Payload).WebhookProvider())

	var payload json.RawMessage
	require.NoError(t, d.Decode(&payload))
	var standard T
	require.NoError(t, json.Unmarshal(payload, &standard))
	require.Equal(t, standard, e.Data)

	written, err := json.Marshal(e.Data)
	require.NoError(t, err)
	var sent, kept any
	require.NoError(t, json.Unmarshal(payload, &sent))
	require.NoError(t, json.Unmarshal(written, &kept))
	requireHolds(t, string(topic), sent, kept)

	var back T
	require.NoError(t, json.Unmarshal(written, &back))
	again, err := json.Marshal(back)
	require.NoError(t, err)
	require.JSONEq(t, string(written), string(again))
	return string(topic)
}

func TestEveryTopicHasASampleThatFitsItsType(t *testing.T) {
	var s hookonce.Scheme = hookonce.Lumeo{}
	assert.ElementsMatch(t, hooktest.SampleTopics(s), []string{
		fits(t, s, lumeo.PayoutConfirmed), fits(t, s, lumeo.PayoutSettled), fits(t, s, lumeo.PayoutFailed), fits(t, s, lumeo.PayoutManualReview),
	})
	s = hookonce.Luma{}
	assert.ElementsMatch(t, hooktest.SampleTopics(s), []string{
		fits(t, s, luma.EventCreated), fits(t, s, luma.EventUpdated), fits(t, s, luma.EventCanceled),
		fits(t, s, luma.GuestRegistered), fits(t, s, luma.GuestUpdated), fits(t, s, luma.GuestRefunded), fits(t, s, luma.TicketRegistered),
		fits(t, s, luma.CalendarEventAdded), fits(t, s, luma.CalendarEventSubmitted),
		fits(t, s, luma.CalendarPersonSubscribed), fits(t, s, luma.CalendarPersonUnsubscribed),
	})
	for _, network := range []string{"testnet", "mainnet"} {
		s = hookonce.Lumeus{Network: network}
		assert.ElementsMatch(t, hooktest.SampleTopics(s), []string{
			fits(t, s, lumeus.Transfer), fits(t, s, lumeus.Mint), fits(t, s, lumeus.Burn), fits(t, s, lumeus.Clawback), fits(t, s, lumeus.Fee),
			fits(t, s, lumeus.BalanceChanged), fits(t, s, lumeus.AnyContract), fits(t, s, lumeus.WebhookTest),
		})
		fits(t, s, lumeus.Contract(`a:"b"`))
	}
}

func TestAnotherProvidersTopicHasNoSample(t *testing.T) {
	assert.PanicsWithError(t,
		`hooktest: no sample of "guest.updated" for lumeo; there are ["payout.confirmed" "payout.failed" "payout.manual_review" "payout.settled"]`,
		func() { hooktest.Sample(hookonce.Lumeo{}, luma.GuestUpdated) })
}

func TestSamplesFollowTheProvidersRules(t *testing.T) {
	for _, topic := range []hookonce.Topic[lumeus.TokenTransfer]{lumeus.Transfer, lumeus.Mint, lumeus.Burn, lumeus.Clawback} {
		e, err := topic.Decode(hooktest.NewDelivery(testnet, hooktest.Sample(testnet, topic)))
		require.NoError(t, err)
		assert.Equal(t, new(1), e.Data.OperationIndex, topic)
		assert.Equal(t, topic == lumeus.Transfer, e.Data.Issuer == "", topic)
	}
	s := hookonce.Luma{}
	refund, err := luma.GuestRefunded.Decode(hooktest.NewDelivery(s, hooktest.Sample(s, luma.GuestRefunded)))
	require.NoError(t, err)
	assert.Equal(t, []string{refund.Data.EventTickets[1].ID}, refund.Data.Refund.InvalidatedEventTicketIDs)
	choice := refund.Data.Event.RegistrationQuestions[1]
	assert.Equal(t, "select", choice.QuestionType)
	assert.True(t, choice.Multiple)

	left, err := luma.CalendarPersonUnsubscribed.Decode(hooktest.NewDelivery(s, hooktest.Sample(s, luma.CalendarPersonUnsubscribed)))
	require.NoError(t, err)
	assert.Equal(t, left.Data.Email, left.Data.User.Email)
}
