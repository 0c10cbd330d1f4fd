package hookonce_test

import (
	"encoding/json"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/event/lumeus"
)

func throughJSON[T any](t *testing.T, v T) (back T) {
	t.Helper()
	text, err := json.Marshal(v)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &back))
	return back
}

func TestADeliverySurvivesJSON(t *testing.T) {
	eachProvider(t, func(t *testing.T, p provider) {
		d := p.event().Delivery()
		assert.Equal(t, d, throughJSON(t, d))
	})

	e, err := lumeus.Transfer.Decode(lumeusProvider.event().Delivery())
	require.NoError(t, err)
	assert.Equal(t, e, throughJSON(t, e))

	type job struct {
		hookonce.Delivery
		Shard string
	}
	assert.Equal(t, job{*e.Delivery, "acme"}, throughJSON(t, job{*e.Delivery, "acme"}))
}

func TestDeliveryFormatVersion1(t *testing.T) {
	stored, err := os.ReadFile("testdata/delivery-v1.json")
	require.NoError(t, err)
	var d hookonce.Delivery
	require.NoError(t, json.Unmarshal(stored, &d))
	assert.Equal(t, hookonce.Delivery{
		Version: 1, ID: "pubnet:7:1", Type: "transfer", Test: true, BodyIsPayload: true,
		Body:     []byte(`{"id":"pubnet:7:1","kind":"token_transfer","type":"transfer","network":"pubnet","amount_raw":"125000000","memo":"\u0000\ud800` + "\xff\"}"),
		Provider: "lumeus", Network: "mainnet", Receiver: "deposits", SignedAt: time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC), SecretIndex: 1,
		Lumeus: &hookonce.LumeusContext{DeliveryID: 12, SubscriptionID: "s-1", Lane: "replay", ReplayJobID: "j-1", Generation: "g-1"},
	}, d)
	e, err := lumeus.Transfer.Decode(&d)
	require.NoError(t, err)
	assert.EqualValues(t, "125000000", e.Data.AmountRaw)

	// Nothing but these members is written, so no secret or signature is.
	written, err := json.Marshal(d)
	require.NoError(t, err)
	assert.JSONEq(t, string(stored), string(written))

	require.ErrorContains(t, json.Unmarshal([]byte(`{"version":3}`), &d), "format version 3")
}

func TestDeliveryFormatVersion2(t *testing.T) {
	stored, err := os.ReadFile("testdata/delivery-v2.json")
	require.NoError(t, err)
	var d hookonce.Delivery
	require.NoError(t, json.Unmarshal(stored, &d))
	var payload struct{ N int }
	require.NoError(t, d.Decode(&payload))
	assert.Equal(t, 7, payload.N)
	assert.Equal(t, "acme", d.Tenant)
	written, err := json.Marshal(d)
	require.NoError(t, err)
	assert.JSONEq(t, string(stored), string(written))
}
