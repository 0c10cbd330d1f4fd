package hookonce

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	stdjson "encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/hookonce/hookonce/internal/header"
	"github.com/hookonce/hookonce/internal/json"
	"github.com/hookonce/hookonce/internal/mac"
)

const (
	lumeusDomain          = "lumeus-delivery-context-v1"
	maxLumeusContextChars = 16384
)

// LumeusContext holds the signed facts about one Lumeus delivery.
type LumeusContext struct {
	// DeliveryID differs between an event's delivery and its redelivery. It is negative for a test.
	DeliveryID int64 `json:"delivery_id"`
	// SubscriptionID is the subscription that matched the event.
	SubscriptionID string `json:"subscription_id"`
	// Lane is "live", "replay" or "test".
	Lane string `json:"lane"`
	// ReplayJobID is set on the replay lane.
	ReplayJobID string `json:"replay_job_id,omitzero"`
	// Generation changes after a Testnet reset.
	Generation string `json:"generation"`
}

// signedContext is a LumeusContext with the members that bind it to a body.
type signedContext struct {
	*LumeusContext
	domain, eventID, network, bodyHash []byte
}

func decodeLumeusContext(encoded string) ([]byte, error) {
	if len(encoded) > maxLumeusContextChars {
		return nil, fmt.Errorf("%w: it is over %d characters", ErrInvalidContext, maxLumeusContextChars)
	}
	context, err := base64.RawURLEncoding.DecodeString(encoded)
	if err != nil {
		return nil, fmt.Errorf("%w: it is not unpadded base64url", ErrInvalidContext)
	}
	return context, nil
}

func parseLumeusContext(signed []byte) (signedContext, error) {
	var m [9]json.Value
	err := json.Peek(signed, []string{
		"domain", "delivery_id", "subscription_id", "event_id", "lane", "network", "generation", "body_sha256", "replay_job_id",
	}, m[:])
	if err != nil {
		return signedContext{}, fmt.Errorf("%w: %w", ErrInvalidContext, err)
	}
	c := signedContext{
		domain: m[0].Text(), eventID: m[3].Text(), network: m[5].Text(), bodyHash: m[7].Text(),
		LumeusContext: &LumeusContext{
			SubscriptionID: string(m[2].Text()), Lane: knownLane(m[4].Text()),
			Generation: string(m[6].Text()), ReplayJobID: string(m[8].Text()),
		},
	}
	if m[1] != nil {
		if c.DeliveryID, err = strconv.ParseInt(string(m[1]), 10, 64); err != nil {
			return signedContext{}, fmt.Errorf("%w: delivery_id is not an integer", ErrInvalidContext)
		}
	}
	return c, nil
}

// knownLane returns "" for any other.
func knownLane(name []byte) string {
	for _, lane := range [...]string{"live", "replay", "test"} {
		if lane == string(name) {
			return lane
		}
	}
	return ""
}

// mismatch says how the context fails to describe the request, or returns "".
func (c *signedContext) mismatch(r *Request, event *lumeusEvent) string {
	bodyHash, isHash := mac.ParseHex(string(c.bodyHash))
	switch {
	case string(c.domain) != lumeusDomain:
		return "domain is not " + lumeusDomain
	case c.Generation == "" || c.SubscriptionID == "":
		return "generation or subscription_id is empty"
	case string(c.eventID) != string(event.id):
		return "event_id is not the body's id"
	case lumeusNetwork(c.network) != event.network:
		return "network is not the body's"
	case !isHash || bodyHash != sha256.Sum256(r.body):
		return "body_sha256 is not the body's hash"
	case c.Lane == "replay" && c.ReplayJobID == "":
		return "the replay lane needs a replay_job_id"
	case c.Lane == "test" && (!event.isTest() || r.Header(lumeusTestHeader) != "true"):
		return "the test lane needs a test body and " + lumeusTestHeader + ": true"
	case c.Lane == "":
		return "lane is not live, replay or test"
	}
	return ""
}

// Sign implements [Scheme]. The context names the body's id and network, and
// takes the rest from d.Lumeus, with made-up values for what that leaves empty.
// A second secret signs the X-Webhook-Next-* headers.
func (s Lumeus) Sign(d *Delivery, secrets ...string) (http.Header, error) {
	keys, err := signingKeys(s, secrets)
	if err != nil {
		return nil, err
	}
	if len(keys) > 2 {
		return nil, errors.New("hookonce: Lumeus signs with at most two secrets")
	}
	event, err := readLumeusEvent(d.Body)
	if err != nil {
		return nil, err
	}
	c, bodyHash := s.contextFor(d, &event), sha256.Sum256(d.Body)
	context, err := stdjson.Marshal(struct {
		Domain string `json:"domain"`
		LumeusContext
		EventID  string `json:"event_id"`
		Network  string `json:"network"`
		BodyHash string `json:"body_sha256"`
	}{lumeusDomain, c, string(event.id), event.network, hex.EncodeToString(bodyHash[:])})
	if err != nil {
		return nil, err
	}
	h := http.Header{
		lumeusContextHeader:         {base64.RawURLEncoding.EncodeToString(context)},
		"X-Webhook-Id":              {strconv.FormatInt(c.DeliveryID, 10)},
		"X-Webhook-Event-Id":        {string(event.id)},
		"X-Webhook-Timestamp":       {strconv.FormatInt(d.SignedAt.Unix(), 10)},
		"X-Webhook-Lane":            {c.Lane},
		"X-Webhook-Subscription-Id": {c.SubscriptionID},
	}
	for i, names := range []lumeusHeaders{lumeusCurrent, lumeusNext}[:len(keys)] {
		h.Set(names.body, header.Sign(d.SignedAt, d.Body, keys[i]))
		h.Set(names.context, header.Sign(d.SignedAt, context, keys[i]))
	}
	if c.Lane == "test" {
		h.Set(lumeusTestHeader, "true")
	}
	return h, nil
}

func (s Lumeus) contextFor(d *Delivery, event *lumeusEvent) (c LumeusContext) {
	if d.Lumeus != nil {
		c = *d.Lumeus
	}
	lane, deliveryID := "live", int64(1)
	if event.isTest() {
		lane, deliveryID = "test", -1
	}
	c.Lane, c.DeliveryID = cmp.Or(c.Lane, lane), cmp.Or(c.DeliveryID, deliveryID)
	c.SubscriptionID = cmp.Or(c.SubscriptionID, strings.TrimSpace(s.SubscriptionID), "00000000-0000-4000-8000-000000000000")
	c.Generation = cmp.Or(c.Generation, event.network+"-1")
	return c
}
