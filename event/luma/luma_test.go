package luma_test

import (
	"encoding/json"
	"math/big"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/event/luma"
	"github.com/hookonce/hookonce/hooktest"
)

func decode[T any](t *testing.T, topic hookonce.Topic[T], data string) T {
	t.Helper()
	e, err := topic.Decode(hooktest.NewDelivery(hookonce.Luma{}, []byte(`{"type":"`+string(topic)+`","data":`+data+`}`)))
	require.NoError(t, err)
	return e.Data
}

func TestSurprisesDoNotFailAnEvent(t *testing.T) {
	guest := decode(t, luma.GuestUpdated, `{"user_name":"cut \ud83d","approval_status":"new_status","new":{"a":[1]},
		"user_email":null,"event_tickets":[null,{"amount":null}],"event":{"start_at":null,"tags":null,"feedback_email":null}}`)
	assert.Equal(t, "cut \ufffd", guest.UserName)
	assert.Equal(t, "new_status", guest.ApprovalStatus)
	assert.Equal(t, []luma.Ticket{{}, {}}, guest.EventTickets)
}

func TestNoCapIsNotZero(t *testing.T) {
	assert.Nil(t, decode(t, luma.EventUpdated, `{"spots_remaining":null}`).SpotsRemaining)
	assert.Equal(t, new(luma.Number("0")), decode(t, luma.EventUpdated, `{"spots_remaining":0}`).SpotsRemaining)
}

func TestNumbersStayExact(t *testing.T) {
	for text, want := range map[string]struct {
		whole int64
		ok    bool
	}{
		"9007199254740993": {9007199254740993, true}, "25.0": {25, true}, "1e3": {1000, true}, "-1": {-1, true},
		"0.1": {}, "9223372036854775808": {}, "null": {},
	} {
		amount := decode(t, luma.GuestRefunded, `{"refund":{"amount":`+text+`}}`).Refund.Amount
		whole, ok := amount.Int64()
		assert.Equal(t, want.whole, whole, text)
		assert.Equal(t, want.ok, ok, text)
		written, err := json.Marshal(amount)
		require.NoError(t, err)
		assert.Equal(t, text, string(written))
	}
	tenth, _ := luma.Number("0.1").Rat()
	assert.Zero(t, tenth.Cmp(big.NewRat(1, 10)))
}

func TestANumberCanArriveAsAString(t *testing.T) {
	for text, want := range map[string]luma.Number{`"12"`: "12", `" -1.5e3 "`: "-1.5e3", `"\u0037"`: "7", `""`: ""} {
		assert.Equal(t, want, decode(t, luma.GuestRefunded, `{"refund":{"amount":`+text+`}}`).Refund.Amount, text)
	}
	for _, text := range []string{`"12 euros"`, `"1,5"`, `"0x10"`, `"-"`, `"true"`, `true`, `[1]`} {
		require.ErrorContains(t, json.Unmarshal([]byte(text), new(luma.Number)), "not a number", text)
	}
}

func TestCoordinatesCanBeNumbersOrStrings(t *testing.T) {
	e := decode(t, luma.EventUpdated, `{"geo_latitude":38.7,"geo_longitude":"-9.1","coordinate":{"latitude":"38.7","longitude":-9.1}}`)
	assert.Equal(t, &luma.Coordinate{Latitude: 38.7, Longitude: -9.1}, e.Coordinate)
	written, err := json.Marshal(e)
	require.NoError(t, err)
	assert.Contains(t, string(written), `"geo_latitude":"38.7","geo_longitude":"-9.1"`)

	e = decode(t, luma.EventUpdated, `{"geo_latitude":null,"geo_longitude":"","coordinate":{"latitude":null}}`)
	assert.Equal(t, luma.Event{Coordinate: &luma.Coordinate{}}, e)
}

func TestRareFieldsAreKept(t *testing.T) {
	guest := decode(t, luma.GuestUpdated, `{"custom_source":"poster","attribution_params":{"ref":null},
		"event_tickets":[{"api_id":"t"}],"event_ticket_orders":[{"api_id":"o"}],
		"event":{"registration_questions":[{"multiline":true,"terms":{"content_md":"Be kind."},
			"source":{"type":"calendar","calendar_api_id":"cal-1","question_id":"q"}}]}}`)
	assert.Equal(t, []luma.Question{{
		Multiline: true, Terms: &luma.Terms{ContentMD: "Be kind."},
		Source: &luma.QuestionSource{Type: "calendar", CalendarAPIID: "cal-1", QuestionID: "q"},
	}}, guest.Event.RegistrationQuestions)
	written, err := json.Marshal(guest)
	require.NoError(t, err)
	for _, member := range []string{`"custom_source":"poster"`, `"ref":""`, `"api_id":"t"`, `"api_id":"o"`} {
		assert.Contains(t, string(written), member)
	}
}

func TestAnswersGoByTheirJSON(t *testing.T) {
	answers := decode(t, luma.GuestRegistered, `{"registration_answers":[{"value":"hi"},{"value":false},{"value":["a"]},
		{"value":{"job_title":"CTO"}},{"value":null},{},{"value":7},{"value":[1]}]}`).RegistrationAnswers
	for i, answer := range answers {
		text, isText := answer.Text()
		_, isBool := answer.Bool()
		choices, isChoices := answer.Choices()
		company, isCompany := answer.Company()
		assert.Equal(t, []bool{i == 0, i == 1, i == 2, i == 3}, []bool{isText, isBool, isChoices, isCompany})
		assert.Equal(t, []bool{i == 0, i == 2, i == 3}, []bool{text == "hi", len(choices) == 1, company.JobTitle == "CTO"})
	}
}

func TestANumberPastTheLimitsIsRefused(t *testing.T) {
	for _, n := range []luma.Number{luma.Number("1." + strings.Repeat("0", 4<<20)), "1e401", "1E-999999", "1e99999999999999999999"} {
		_, isRat := n.Rat()
		_, isInt := n.Int64()
		assert.False(t, isRat || isInt, "%.20s", n)
	}
}
