package integration

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-github/v93/github"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/stripe/stripe-go/v85"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/hooktest"
	"github.com/hookonce/hookonce/schemes"
)

func recoverStripe(ctx context.Context, client *stripe.Client, scheme schemes.Stripe, rc *hookonce.Receiver, h hookonce.Handler) (failures error) {
	params := &stripe.EventListParams{DeliverySuccess: new(false)}
	for event, err := range client.V1Events.List(ctx, params).All(ctx) {
		if err != nil {
			return errors.Join(failures, err)
		}
		d, err := scheme.UnverifiedDelivery(event.LastResponse.RawJSON)
		if errors.Is(err, hookonce.ErrIgnored) {
			continue
		}
		if err == nil {
			_, err = rc.Process(ctx, d, h)
		}
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s: %w", event.ID, err))
		}
	}
	return failures
}

func redeliverGitHub(ctx context.Context, client *github.Client, owner, repo string, hook int64) (failures error) {
	failed, succeeded := map[string]int64{}, map[string]bool{}
	for d, err := range client.Repositories.ListHookDeliveriesIter(ctx, owner, repo, hook, nil) {
		switch {
		case err != nil:
			return err
		case d.GetStatusCode()/100 == 2:
			succeeded[d.GetGUID()] = true
		case time.Since(d.GetDeliveredAt().Time) < 72*time.Hour:
			failed[d.GetGUID()] = d.GetID()
		}
	}
	for guid, id := range failed {
		if !succeeded[guid] {
			_, _, err := client.Repositories.RedeliverHookDelivery(ctx, owner, repo, hook, id)
			if _, accepted := errors.AsType[*github.AcceptedError](err); !accepted {
				failures = errors.Join(failures, err)
			}
		}
	}
	return failures
}

const vendorKey = "key_example"

// vendorAPI serves routes on loopback. Another route or key fails the test.
func vendorAPI(t *testing.T, routes map[string]http.HandlerFunc) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		route := routes[r.Method+" "+r.URL.RequestURI()]
		if !assert.NotNil(t, route, "%s %s", r.Method, r.URL) || !assert.Equal(t, "Bearer "+vendorKey, r.Header.Get("Authorization")) {
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		route(w, r)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func vendorAnswer(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		_, _ = fmt.Fprint(w, body)
	}
}

func TestTheStripeOutageRecipe(t *testing.T) {
	event := func(id, version string, live bool) string {
		return fmt.Sprintf(`{"id":%q,"object":"event","type":"invoice.paid","api_version":%q,"livemode":%t,"data":{"object":{"id":"in_1","unknown_to_the_sdk":1}}}`, id, version, live)
	}
	live := func(id string) string { return event(id, stripe.APIVersion, true) }
	page := func(more bool, events ...string) http.HandlerFunc {
		return vendorAnswer(200, fmt.Sprintf(`{"object":"list","has_more":%t,"data":[%s]}`, more, strings.Join(events, ",")))
	}
	const list = "GET /v1/events?delivery_success=false"
	scheme := schemes.Stripe{Mode: "live", APIVersion: stripe.APIVersion}
	rc := newReceiver(t, scheme, hookonce.NewMemoryStore())
	var handled []string
	failing := "evt_failing"
	h := hookonce.HandlerFunc(func(_ context.Context, d *hookonce.Delivery) error {
		if d.ID == failing {
			return errDown
		}
		assert.Equal(t, live(d.ID), string(d.Body))
		handled = append(handled, d.ID)
		return nil
	})
	webhook := func(id string) {
		require.Equal(t, 204, serve(rc.Handle(h), hooktest.NewEvent(scheme, hooktest.Secret, []byte(live(id)))).Code)
	}
	recoverWith := func(lastPage http.HandlerFunc) error {
		url := vendorAPI(t, map[string]http.HandlerFunc{
			list:                                 page(true, live("evt_seen"), live("evt_failing")),
			list + "&starting_after=evt_failing": page(true, live("evt_missed"), event("evt_test", stripe.APIVersion, false)),
			list + "&starting_after=evt_test":    lastPage,
		})
		backends := stripe.NewBackendsWithConfig(&stripe.BackendConfig{
			URL: &url, MaxNetworkRetries: new(int64(0)), LeveledLogger: &stripe.LeveledLogger{Level: stripe.LevelNull},
		})
		return recoverStripe(t.Context(), stripe.NewClient(vendorKey, stripe.WithBackends(backends)), scheme, rc, h)
	}

	webhook("evt_seen")
	err := recoverWith(page(false, event("evt_old", "2020-08-27", true), live("evt_last")))
	require.ErrorIs(t, err, errDown)
	require.ErrorIs(t, err, hookonce.ErrUnexpectedSource)
	require.ErrorContains(t, err, "evt_old")
	assert.Equal(t, []string{"evt_seen", "evt_missed", "evt_last"}, handled)

	failing = ""
	require.NoError(t, recoverWith(page(false, live("evt_last"))))
	webhook("evt_missed")
	assert.Equal(t, []string{"evt_seen", "evt_missed", "evt_last", "evt_failing"}, handled)

	require.ErrorContains(t, recoverWith(vendorAnswer(429, `{"error":{"type":"invalid_request_error","message":"slow down"}}`)), "slow down")
}

func TestTheGitHubOutageRecipe(t *testing.T) {
	const path = "/repos/acme/shop/hooks/7/deliveries"
	attempts := []struct {
		guid   string
		status int
		age    time.Duration
	}{
		{"mended", 204, time.Hour}, {"twice", 503, 2 * time.Hour},
		{"repeated", 500, 3 * time.Hour}, {"mended", 503, 4 * time.Hour},
		{"twice", 503, 5 * time.Hour}, {"repeated", 200, 6 * time.Hour},
		{"unanswered", 0, 71 * time.Hour}, {"expired", 503, 73 * time.Hour},
	}
	redeliver := func(overrides map[string]http.HandlerFunc) ([]string, error) {
		var mu sync.Mutex
		var redelivered, listed []string
		routes := map[string]http.HandlerFunc{}
		for id, a := range attempts {
			listed = append(listed, fmt.Sprintf(`{"id":%d,"guid":%q,"status_code":%d,"delivered_at":%q}`, id, a.guid, a.status, time.Now().Add(-a.age).Format(time.RFC3339)))
			routes[fmt.Sprintf("POST %s/%d/attempts", path, id)] = func(w http.ResponseWriter, r *http.Request) {
				mu.Lock()
				defer mu.Unlock()
				redelivered = append(redelivered, a.guid)
				vendorAnswer(202, "{}")(w, r)
			}
		}
		pages, query := slices.Collect(slices.Chunk(listed, 2)), ""
		for i, page := range pages {
			next := "?cursor=v1_" + strconv.Itoa(i+1)
			routes["GET "+path+query] = func(w http.ResponseWriter, r *http.Request) {
				if i+1 < len(pages) {
					w.Header().Set("Link", fmt.Sprintf(`<http://%s%s%s>; rel="next"`, r.Host, path, next))
				}
				vendorAnswer(200, "["+strings.Join(page, ",")+"]")(w, r)
			}
			query = next
		}
		maps.Copy(routes, overrides)
		url := vendorAPI(t, routes) + "/"
		client, err := github.NewClient(github.WithURLs(&url, &url), github.WithAuthToken(vendorKey))
		require.NoError(t, err)
		err = redeliverGitHub(t.Context(), client, "acme", "shop", 7)
		mu.Lock()
		defer mu.Unlock()
		return redelivered, err
	}

	redelivered, err := redeliver(nil)
	require.NoError(t, err)
	assert.ElementsMatch(t, []string{"twice", "unanswered"}, redelivered)

	redelivered, err = redeliver(map[string]http.HandlerFunc{"POST " + path + "/6/attempts": vendorAnswer(422, `{"message":"refused"}`)})
	require.ErrorContains(t, err, "refused")
	assert.Equal(t, []string{"twice"}, redelivered)

	redelivered, err = redeliver(map[string]http.HandlerFunc{"GET " + path + "?cursor=v1_2": vendorAnswer(500, `{"message":"no page"}`)})
	require.ErrorContains(t, err, "no page")
	assert.Empty(t, redelivered, "an event's success may be on the missing page")
}
