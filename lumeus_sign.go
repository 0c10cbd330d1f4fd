package hookonce

import (
	"cmp"
	"encoding/base64"
	"errors"
	"net/http"
	"strconv"
	"strings"

	"github.com/hookonce/hookonce/internal/header"
	"github.com/hookonce/hookonce/internal/lumeus"
	"github.com/hookonce/hookonce/internal/secret"
)

// Sign implements [Scheme]. The context names the body's id and network, and
// takes the rest from d.Lumeus, with made-up values for what that leaves empty.
// A second secret signs the X-Webhook-Next-* headers.
func (s Lumeus) Sign(d *Delivery, secrets ...string) (http.Header, error) {
	keys, err := secret.SigningKeys(secrets, s.Key)
	if err != nil {
		return nil, err
	}
	if len(keys) > 2 {
		return nil, errors.New("hookonce: Lumeus signs with at most two secrets")
	}
	event, err := lumeus.ReadEvent(d.Body)
	if err != nil {
		return nil, malformed(err)
	}
	c := s.contextFor(d, &event)
	context, err := lumeus.Facts(c).Marshal(&event, d.Body)
	if err != nil {
		return nil, err
	}
	h := http.Header{
		lumeusContextHeader:         {base64.RawURLEncoding.EncodeToString(context)},
		"X-Webhook-Id":              {strconv.FormatInt(c.DeliveryID, 10)},
		"X-Webhook-Event-Id":        {string(event.ID)},
		"X-Webhook-Timestamp":       {header.Seconds(d.SignedAt)},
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

func (s Lumeus) contextFor(d *Delivery, event *lumeus.Event) (c LumeusContext) {
	if d.Lumeus != nil {
		c = *d.Lumeus
	}
	lane, deliveryID := "live", int64(1)
	if event.IsTest() {
		lane, deliveryID = "test", -1
	}
	c.Lane, c.DeliveryID = cmp.Or(c.Lane, lane), cmp.Or(c.DeliveryID, deliveryID)
	c.SubscriptionID = cmp.Or(c.SubscriptionID, strings.TrimSpace(s.SubscriptionID), "00000000-0000-4000-8000-000000000000")
	c.Generation = cmp.Or(c.Generation, event.Network+"-1")
	return c
}
