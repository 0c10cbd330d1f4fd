package main

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/google/go-github/v93/github"
	"github.com/stripe/stripe-go/v85/webhook"

	"github.com/hookonce/hookonce/hooktest"
)

var secretBytes = []byte(hooktest.Secret)

func githubCheck(h http.Header, body []byte) error {
	return github.ValidateSignature("sha256="+h.Get("X-Lumeo-Signature"), body, secretBytes)
}

func stripeCheck(h http.Header, body []byte) error {
	return webhook.ValidatePayload(body, h.Get("Webhook-Signature"), hooktest.Secret)
}

var errRefused = errors.New("refused")

// lumeusCheck is Lumeus's rules on the standard library. They need the body's id.
func lumeusCheck(h http.Header, body []byte) error {
	timestamp, ok := signedAt(h.Get("X-Webhook-Signature"), body)
	if seconds, _ := strconv.ParseInt(timestamp, 10, 64); !ok || time.Since(time.Unix(seconds, 0)).Abs() > 300*time.Second {
		return errRefused
	}
	signed, err := base64.RawURLEncoding.DecodeString(h.Get("X-Webhook-Delivery-Context"))
	if same, ok := signedAt(h.Get("X-Webhook-Context-Signature"), signed); err != nil || !ok || same != timestamp {
		return errRefused
	}
	var context struct {
		Domain, Lane, Network, Generation string
		DeliveryID                        int64  `json:"delivery_id"`
		SubscriptionID                    string `json:"subscription_id"`
		EventID                           string `json:"event_id"`
		BodyHash                          string `json:"body_sha256"`
	}
	var event struct {
		ID      string `json:"id"`
		Kind    string `json:"kind"`
		Type    string `json:"type"`
		Network string `json:"network"`
	}
	if err := errors.Join(json.Unmarshal(signed, &context), json.Unmarshal(body, &event)); err != nil {
		return err
	}
	sum := sha256.Sum256(body)
	if context.Domain != "lumeus-delivery-context-v1" || context.Generation == "" || context.SubscriptionID == "" || context.Lane != "live" ||
		context.EventID != event.ID || context.Network != event.Network || context.BodyHash != hex.EncodeToString(sum[:]) {
		return errRefused
	}
	return nil
}

func signedAt(signature string, message []byte) (timestamp string, ok bool) {
	timestamp, digits, _ := strings.Cut(strings.TrimPrefix(signature, "t="), ",v1=")
	sum, err := hex.DecodeString(digits)
	mac := hmac.New(sha256.New, secretBytes)
	mac.Write([]byte(timestamp + "."))
	mac.Write(message)
	return timestamp, err == nil && hmac.Equal(sum, mac.Sum(nil))
}

type envelope[T any] struct {
	ID   string `json:"id"`
	Type string `json:"type"`
	Data T      `json:"data"`
}

// usualHandler is what a service has before hookonce. It knows the event's type
// beforehand, so it decodes once.
func usualHandler[Event any](check func(http.Header, []byte) error, idOf func(http.Header, *Event) string) http.Handler {
	var mu sync.Mutex
	seen := map[string]bool{}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 4<<20))
		if err != nil || check(r.Header, body) != nil {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		var event Event
		if err := json.Unmarshal(body, &event); err != nil {
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		mu.Lock()
		if id := idOf(r.Header, &event); !seen[id] {
			seen[id] = true
		}
		mu.Unlock()
		w.WriteHeader(http.StatusNoContent)
	})
}
