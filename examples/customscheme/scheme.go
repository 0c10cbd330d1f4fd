// Package customscheme adds a provider with hookonce's public API alone:
// any sender that follows the Standard Webhooks specification with a whsec_ secret.
package customscheme

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/hookonce/hookonce"
)

// StandardWebhooks is a [hookonce.Scheme].
type StandardWebhooks struct{}

// Rules keeps the defaults, but for the name and the clock.
func (StandardWebhooks) Rules() (hookonce.Rules, error) {
	return hookonce.Rules{Provider: "standard-webhooks", Tolerance: 5 * time.Minute}, nil
}

// Key decodes the base64 that follows the prefix.
func (StandardWebhooks) Key(secret string) ([]byte, error) {
	return base64.StdEncoding.DecodeString(strings.TrimPrefix(secret, "whsec_"))
}

// Verify reads the headers. The MAC, the comparison and the clock are hookonce's work.
func (StandardWebhooks) Verify(r hookonce.Request) (*hookonce.Delivery, error) {
	id, timestamp := r.Header("Webhook-Id"), r.Header("Webhook-Timestamp")
	seconds, err := strconv.ParseInt(timestamp, 10, 64)
	if err != nil {
		return nil, errors.New("the Webhook-Timestamp header is missing or not a number")
	}
	var macs [][]byte
	for part := range strings.FieldsSeq(r.Header("Webhook-Signature")) {
		encoded, isV1 := strings.CutPrefix(part, "v1,")
		if mac, err := base64.StdEncoding.DecodeString(encoded); isV1 && err == nil {
			macs = append(macs, mac)
		}
	}
	d, err := r.Authenticate(id+"."+timestamp+".", time.Unix(seconds, 0), macs...)
	if err != nil {
		return nil, err
	}
	// The specification recommends "type" and "data", but requires neither.
	envelope := struct {
		Type string
		Data json.RawMessage
	}{Type: "untyped"}
	if err := json.Unmarshal(d.Body, &envelope); err != nil {
		return nil, fmt.Errorf("%w: the body is not a JSON object with a string as its type", hookonce.ErrMalformedEvent)
	}
	d.ID, d.Type, d.BodyIsPayload = id, envelope.Type, envelope.Data == nil
	return d, nil
}

// Sign lets package hooktest make requests for this scheme.
func (s StandardWebhooks) Sign(d *hookonce.Delivery, secrets ...string) (http.Header, error) {
	timestamp := strconv.FormatInt(d.SignedAt.Unix(), 10)
	var signatures []string
	for _, secret := range secrets {
		key, err := s.Key(secret)
		if err != nil {
			return nil, err
		}
		mac := hmac.New(sha256.New, key)
		mac.Write(append([]byte(d.ID+"."+timestamp+"."), d.Body...))
		signatures = append(signatures, "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)))
	}
	return http.Header{
		"Webhook-Id": {d.ID}, "Webhook-Timestamp": {timestamp}, "Webhook-Signature": {strings.Join(signatures, " ")},
	}, nil
}
