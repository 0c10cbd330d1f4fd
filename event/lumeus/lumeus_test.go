package lumeus_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/hookonce/hookonce/event/lumeus"
)

func TestReceived(t *testing.T) {
	const usdc = "USDC:GISSUER"
	type transfer = lumeus.TokenTransfer
	for name, c := range map[string]struct {
		edit           func(*transfer)
		account, asset string
		want           bool
	}{
		"a payment":             {func(*transfer) {}, "GSHOP", usdc, true},
		"settings as typed":     {func(*transfer) {}, " GSHOP\n", usdc + " ", true},
		"from the issuer":       {func(t *transfer) { t.Type, t.From = "mint", "" }, "GSHOP", usdc, true},
		"to a muxed address":    {func(t *transfer) { t.ToMuxedAddress = "MSHOP" }, "MSHOP", usdc, true},
		"a custom token":        {func(t *transfer) { t.Asset = "" }, "GSHOP", "CTOKEN", true},
		"past 64 bits":          {func(t *transfer) { t.AmountRaw = "170141183460469231731687303715884105727" }, "GSHOP", usdc, true},
		"another account":       {func(*transfer) {}, "GPAYER", usdc, false},
		"another issuer":        {func(t *transfer) { t.Asset = "USDC:GTHIEF" }, "GSHOP", usdc, false},
		"another case":          {func(t *transfer) { t.Asset = "usdc:GISSUER" }, "GSHOP", usdc, false},
		"a code alone":          {func(*transfer) {}, "GSHOP", "USDC", false},
		"a worthless token":     {func(t *transfer) { t.Asset = "" }, "GSHOP", usdc, false},
		"an unset asset":        {func(t *transfer) { t.Asset = "" }, "GSHOP", "", false},
		"an unset account":      {func(*transfer) {}, "", usdc, false},
		"a contract event":      {func(t *transfer) { t.Kind = "contract_event" }, "GSHOP", usdc, false},
		"a clawback":            {func(t *transfer) { t.Type = "clawback" }, "GSHOP", usdc, false},
		"from the same account": {func(t *transfer) { t.From = "GSHOP" }, "GSHOP", usdc, false},
		"nothing":               {func(t *transfer) { t.AmountRaw = "0" }, "GSHOP", usdc, false},
		"less than nothing":     {func(t *transfer) { t.AmountRaw = "-5" }, "GSHOP", usdc, false},
	} {
		event := transfer{
			LedgerEvent: lumeus.LedgerEvent{Kind: "token_transfer", Type: "transfer"},
			From:        "GPAYER", To: "GSHOP", Asset: usdc, ContractAddress: "CTOKEN", AmountRaw: "5",
		}
		c.edit(&event)
		assert.Equal(t, c.want, event.Received(c.account, c.asset), name)
	}
}
