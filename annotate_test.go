package hookonce_test

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/hooktest"
)

func annotating(f func(http.Header, *hookonce.Delivery) error) func(*hookonce.Config) {
	return func(c *hookonce.Config) {
		c.Annotate = func(_ context.Context, h http.Header, d *hookonce.Delivery) error { return f(h, d) }
	}
}

func payment(id string) hooktest.Event {
	return hooktest.NewEvent(hookonce.Lumeo{}, secret, fmt.Appendf(nil, `{"id":"evt_1","type":"payout.settled","data":{"paymentId":"%s"}}`, id))
}

func TestAReceiverSetsTheSubject(t *testing.T) {
	hash := func(text string) string { return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(text))) }
	longest := strings.Repeat("x", 200)
	for id, want := range map[string]string{
		"pay_1": "pay_1", "": "", longest: longest, longest + "x": hash(longest + "x"), `a\u0000`: hash("a\x00"), `a\n`: hash("a\n"),
	} {
		rc := newRig(t, hookonce.Lumeo{})
		require.Equal(t, 204, deliver(rc.Handle(new(counter)), payment(id)))
		assert.Equal(t, want, rc.last().Delivery.Subject)

		verified, err := newVerifier(t, hookonce.Lumeo{}, secret).Verify(sign(t, payment(id)))
		require.NoError(t, err)
		requireOutcome(t, hookonce.OutcomeDuplicate, nil)(rc.Process(t.Context(), verified, new(counter)))
		assert.Equal(t, want, rc.last().Delivery.Subject)
		assert.Empty(t, verified.Subject)
	}
}

func TestWhatAReceiverAddsSurvivesJSON(t *testing.T) {
	rc := newRig(t, hookonce.Luma{}, annotating(func(_ http.Header, d *hookonce.Delivery) error {
		d.Subject, d.Unsigned["shop"] = "order 1", "a\x00\xff"
		return nil
	}))
	require.Equal(t, 204, deliver(rc.Handle(new(counter)), lumaProvider.event().WithID("evt_1")))
	d := throughJSON(t, *rc.last().Delivery)
	assert.Equal(t, "order 1", d.Subject)
	assert.Equal(t, map[string]string{"shop": "a\ufffd\ufffd"}, d.Unsigned)
	assert.Equal(t, rc.last().Delivery.Unsigned, d.Unsigned)
	assert.Equal(t, "test/luma/evt_1", d.Key())
	assert.True(t, d.AckUnhandled)
	assert.EqualValues(t, 1, d.Version)
}

func TestAnnotateRunsForEachAuthenticDeliveryBeforeTheStore(t *testing.T) {
	var steps []string
	rc := newRig(t, hookonce.Lumeo{}, annotating(func(h http.Header, d *hookonce.Delivery) error {
		require.NotNil(t, h)
		steps = append(steps, "annotate "+d.Subject+" "+h.Get("X-Tenant"))
		d.Tenant, d.Unsigned["seen"] = "acme", "yes"
		return nil
	}), withHook(func(_ context.Context, _, key string) error {
		steps = append(steps, key)
		return nil
	}))
	const key = "test@acme/lumeo/evt_1"
	endpoint := rc.Handle(new(counter))
	assert.Equal(t, 401, deliver(endpoint, hooktest.NewEvent(hookonce.Lumeo{}, "whsec_other", payment("p").Delivery().Body)))
	assert.Equal(t, 204, serve(endpoint, as("first", payment("p"))).Code)
	assert.Equal(t, 204, serve(endpoint, as("again", payment("p"))).Code)
	taken, fetched := rc.last().Delivery, payment("p").Delivery()
	requireOutcome(t, hookonce.OutcomeDuplicate, nil)(rc.Process(t.Context(), fetched, new(counter)))
	requireOutcome(t, hookonce.OutcomeDuplicate, nil)(rc.Retry(t.Context(), taken, new(counter)))

	assert.Equal(t, []string{"annotate p first", key, key, "annotate p again", key, "annotate p ", key, key}, steps)
	assert.Equal(t, key, taken.Key())
	assert.EqualValues(t, 2, taken.Version)
	assert.Equal(t, "yes", rc.last().Delivery.Unsigned["seen"])
	assert.Equal(t, payment("p").Delivery().Unsigned, fetched.Unsigned)
}

func TestAnnotateCanIgnoreAnEvent(t *testing.T) {
	for _, answer := range []error{fmt.Errorf("not ours: %w", hookonce.ErrIgnored), lookalikeError{hookonce.ErrIgnored}} {
		var runs counter
		rc := newRig(t, hookonce.Lumeo{}, annotating(func(http.Header, *hookonce.Delivery) error { return answer }))
		assert.Equal(t, 204, deliver(rc.Handle(&runs), payment("p")))
		assert.Equal(t, "ignored", hookonce.Code(rc.last().Err))
		requireOutcome(t, hookonce.OutcomeTest, nil)(rc.Process(t.Context(), payment("p").Delivery(), &runs))
		assert.Zero(t, runs.Load())

		answer = nil // nothing was recorded
		requireOutcome(t, hookonce.OutcomeHandled, nil)(rc.Process(t.Context(), payment("p").Delivery(), &runs))
	}
}

func TestAFailedAnnotateIsA500AndCannotBeSkipped(t *testing.T) {
	for want, annotate := range map[string]func(*hookonce.Delivery) error{
		"no shop":             func(*hookonce.Delivery) error { return errors.New("no shop") },
		"joined":              func(*hookonce.Delivery) error { return errors.Join(hookonce.ErrIgnored, errors.New("joined")) },
		"no_handler":          func(*hookonce.Delivery) error { return hookonce.ErrNoHandler },
		"panic: boom":         func(*hookonce.Delivery) error { panic("boom") },
		"it may change only":  func(d *hookonce.Delivery) error { d.ID = "other"; return nil },
		"may change only":     func(d *hookonce.Delivery) error { d.Type = "other"; return nil },
		"the tenant must be":  func(d *hookonce.Delivery) error { d.Tenant, d.Reply = "a\n", []byte{}; return nil },
		"facts are over 1638": func(d *hookonce.Delivery) error { d.Unsigned["a"] = strings.Repeat("x", 16<<10); return nil },
	} {
		var runs counter
		rc := newRig(t, hookonce.Luma{}, annotating(func(_ http.Header, d *hookonce.Delivery) error {
			d.Unsigned["half"] = "done"
			return annotate(d)
		}))
		requireAnswer(t, serve(rc.Handle(&runs), lumaProvider.event().Request("/")), 500, "handler_failed")
		require.ErrorContains(t, rc.last().Err, want)
		requireOutcome(t, hookonce.OutcomeRejected, hookonce.ErrUnexpectedSource)(rc.Retry(t.Context(), rc.last().Delivery, &runs))

		d := lumaProvider.event().Delivery()
		d.Unsigned = map[string]string{"shop": "a"}
		_, err := rc.Process(t.Context(), d, &runs)
		require.ErrorContains(t, err, want)
		assert.Equal(t, map[string]string{"shop": "a"}, rc.last().Delivery.Unsigned)
		assert.Zero(t, runs.Load())
	}
}

func TestAnnotateCannotChangeTheTenantOfSecretsFor(t *testing.T) {
	rc := newRig(t, hookonce.Lumeo{}, tenants(map[string][]string{"a": {secret}, "b": {secret}}),
		annotating(func(_ http.Header, d *hookonce.Delivery) error { d.Tenant = "a"; return nil }))
	assert.Equal(t, 204, serve(rc.Handle(new(counter)), as("a", payment("p"))).Code)
	assert.Equal(t, 500, serve(rc.Handle(new(counter)), as("b", payment("p"))).Code)
	require.ErrorContains(t, rc.last().Err, "where there is no SecretsFor")
}

// Servers such as fiber give the memory of a request's headers to the next request.
func TestADeliveryKeepsNoMemoryOfTheHeaders(t *testing.T) {
	note := annotating(func(h http.Header, d *hookonce.Delivery) error {
		d.Subject, d.Unsigned[h.Get("X-Tenant")] = h.Get("X-Tenant"), h.Get("X-Tenant")
		return nil
	})
	for _, annotated := range []bool{false, true} {
		rc := newRig(t, hookonce.Luma{}, tenants(map[string][]string{"acme": {secret}}), func(c *hookonce.Config) {
			if annotated {
				note(c)
			}
		})
		r := as("acme", lumaProvider.event().WithID("evt_0000"))
		var buffers [][]byte
		for _, values := range r.Header {
			buffer := []byte(values[0])
			buffers, values[0] = append(buffers, buffer), unsafe.String(unsafe.SliceData(buffer), len(buffer))
		}
		require.Equal(t, 204, serve(rc.Handle(new(counter)), r).Code)
		for _, buffer := range buffers {
			clear(buffer)
		}
		d := rc.last().Delivery
		assert.Equal(t, "test@acme/luma/evt_0000", d.Key())
		if annotated {
			assert.Equal(t, "acme", d.Subject)
			assert.Equal(t, map[string]string{"acme": "acme"}, d.Unsigned)
		}
	}
}
