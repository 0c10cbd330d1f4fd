package lumeus

import "github.com/hookonce/hookonce/internal/json"

// An Event is the part of a body that says which event it is.
type Event struct {
	ID, kind, name []byte
	Network        string
}

// ReadEvent stops reading body once it knows the event.
func ReadEvent(body []byte) (Event, error) {
	var id, kind, name, network json.Value
	err := json.Peek(body, json.Want("id", &id), json.Want("kind", &kind), json.Want("type", &name), json.Want("network", &network))
	return Event{ID: id.Text(), kind: kind.Text(), name: name.Text(), Network: Network(network.Text())}, err
}

// IsTest reports whether Lumeus made the event up.
func (e *Event) IsTest() bool { return string(e.kind) == "test" }

// Type puts the kind before the name of any event that Lumeus did not name itself:
// anyone can deploy a contract that calls its event "transfer".
func (e *Event) Type() string {
	switch string(e.kind) {
	case "token_transfer", "balance", "test":
		return string(e.name)
	}
	if len(e.kind)+len(e.name) == 0 {
		return ""
	}
	return string(e.kind) + ":" + string(e.name)
}

// Network gives each network one spelling.
func Network(name []byte) string {
	switch string(name) {
	case "mainnet", "pubnet":
		return "mainnet"
	case "testnet":
		return "testnet"
	}
	return string(name)
}
