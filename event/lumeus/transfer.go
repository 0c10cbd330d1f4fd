package lumeus

import (
	"errors"
	"strings"
)

// TokenTransfer is a movement of a token: a transfer, mint, burn, clawback or fee.
type TokenTransfer struct {
	LedgerEvent
	Transaction
	ContractAddress string `json:"contract_address,omitzero"`
	Asset           string `json:"asset,omitzero"`  // "native" or "CODE:ISSUER"; empty for a custom token
	Issuer          string `json:"issuer,omitzero"` // only on a mint, burn or clawback
	From            string `json:"from,omitzero"`   // empty for a mint
	To              string `json:"to,omitzero"`     // empty for a burn, clawback or fee

	Amount    string    `json:"amount"` // a decimal; not scaled for a custom token
	AmountRaw RawAmount `json:"amount_raw"`

	// A deposit to a muxed address has no memo. It names its customer in ToMuxedID.
	ToMuxedID      string `json:"to_muxed_id,omitzero"`
	ToMuxedAddress string `json:"to_muxed_address,omitzero"`
	ToMuxedText    string `json:"to_muxed_text,omitzero"`
	ToMuxedHash    string `json:"to_muxed_hash,omitzero"`
}

// Received reports whether account gained a positive amount of exactly this asset,
// by a transfer from someone else or by a mint. account may be a muxed address.
// asset is "native", "CODE:ISSUER" or a token's contract address. A code alone
// never matches. Both are compared exactly, as on the chain, except for white space
// around them. It is also true for the proceeds of a trade.
func (t *TokenTransfer) Received(account, asset string) bool {
	account, asset = strings.TrimSpace(account), strings.TrimSpace(asset)
	if account == "" || asset == "" || t.Kind != "token_transfer" || t.From == t.To {
		return false
	}
	amount, ok := t.AmountRaw.Int()
	return ok && amount.Sign() > 0 &&
		(t.Type == string(Transfer) || t.Type == string(Mint)) &&
		(t.To == account || t.ToMuxedAddress == account) &&
		(t.Asset == asset || t.ContractAddress == asset)
}

// CheckPayload refuses a transfer that has no integer in AmountRaw.
func (t *TokenTransfer) CheckPayload(string) error {
	if t != nil {
		if digits := strings.TrimPrefix(string(t.AmountRaw), "-"); digits != "" && strings.Trim(digits, "0123456789") == "" {
			return nil
		}
	}
	return errors.New("the transfer's amount_raw is missing or not an integer")
}
