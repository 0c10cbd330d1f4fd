// Package lumeus holds the topics and payloads of Lumeus's Stellar chain events.
//
// Worthless tokens, and assets that copy a well-known code, send "transfer" events
// too. Before you credit one, ask [TokenTransfer.Received].
//
// A field that is null or absent keeps its zero value. Where zero would mean
// something else, the field is a pointer.
package lumeus

import (
	"encoding/json"
	"math/big"
	"time"

	"github.com/hookonce/hookonce"
)

// Lumeus's events.
const (
	// Transfer is also sent for trades, claimable balances and liquidity pools.
	Transfer hookonce.Topic[TokenTransfer] = "transfer"
	// Mint is also how a payment from an asset's issuer arrives.
	Mint     hookonce.Topic[TokenTransfer] = "mint"
	Burn     hookonce.Topic[TokenTransfer] = "burn"
	Clawback hookonce.Topic[TokenTransfer] = "clawback"
	// Fee has a negative amount for a refund.
	Fee hookonce.Topic[TokenTransfer] = "fee"

	BalanceChanged hookonce.Topic[Balance] = "balance.changed"

	// AnyContract is every contract event that has no [Contract] topic of its own.
	AnyContract hookonce.Topic[ContractEvent] = "contract_event:*"

	// WebhookTest reaches a handler only with [hookonce.Config.HandleTests].
	WebhookTest hookonce.Topic[Test] = "webhook.test"
)

// Contract returns the topic of contract events with the given name. Any contract
// can use any name, so check ContractAddress.
func Contract(name string) hookonce.Topic[ContractEvent] {
	return hookonce.Topic[ContractEvent]("contract_event:" + name)
}

const provider = "lumeus"

// LedgerEvent holds the fields that every event has, except for a test.
type LedgerEvent struct {
	ID       string    `json:"id"`
	Kind     string    `json:"kind"`
	Type     string    `json:"type"`
	Network  string    `json:"network"` // testnet, pubnet
	Ledger   int64     `json:"ledger"`
	ClosedAt time.Time `json:"closed_at,omitzero"`
}

// WebhookProvider implements [hookonce.Payload].
func (*LedgerEvent) WebhookProvider() string { return provider }

// Transaction places an event within its ledger.
type Transaction struct {
	TxHash         string `json:"tx_hash"`
	TxIndex        int    `json:"tx_index"`
	OperationIndex *int   `json:"operation_index,omitzero"` // It starts at 1, and is nil for a fee.
	MemoType       string `json:"memo_type,omitzero"`
	Memo           string `json:"memo,omitzero"`
	MemoXDR        string `json:"memo_xdr,omitzero"`
}

// RawAmount is a decimal integer in a token's smallest unit. It can be too large for 64 bits.
type RawAmount string

// Int returns the amount, or false if it is empty or not an integer.
func (a RawAmount) Int() (value *big.Int, ok bool) { return new(big.Int).SetString(string(a), 10) }

// ContractEvent is whatever a contract emitted. Anyone can deploy a contract, so do not trust its content.
type ContractEvent struct {
	LedgerEvent
	Transaction
	ContractAddress string            `json:"contract_address"`
	Topics          []json.RawMessage `json:"topics"`
	Data            json.RawMessage   `json:"data,omitzero"`
	TopicsXDR       []string          `json:"topics_xdr"` // base64
	DataXDR         string            `json:"data_xdr"`   // base64
}

// Balance is a holder's new balance of one asset. If several arrive for the same
// holder and asset, the one with the highest Ledger is current.
type Balance struct {
	LedgerEvent
	Holder             string    `json:"holder"`
	Asset              string    `json:"asset"`
	ContractAddress    string    `json:"contract_address,omitzero"`
	Balance            string    `json:"balance,omitzero"`  // It is a decimal number, or empty if Decimals is nil.
	Decimals           *int      `json:"decimals,omitzero"` // It is nil if Lumeus does not know it.
	BalanceRaw         RawAmount `json:"balance_raw"`
	PreviousBalanceRaw RawAmount `json:"previous_balance_raw"`
	Source             string    `json:"source"` // ledger_entry, token_storage
	Archived           bool      `json:"archived"`
	Deleted            bool      `json:"deleted"`
}

// Test is the event that Lumeus makes up to try an endpoint.
type Test struct {
	ID             string    `json:"id"`
	Kind           string    `json:"kind"`
	Type           string    `json:"type"`
	Test           bool      `json:"test"`
	Network        string    `json:"network"`
	Generation     string    `json:"generation"`
	SubscriptionID string    `json:"subscription_id"`
	CreatedAt      time.Time `json:"created_at,omitzero"`
}

// WebhookProvider implements [hookonce.Payload].
func (*Test) WebhookProvider() string { return provider }
