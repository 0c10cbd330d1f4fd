package hookonce_test

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hookonce/hookonce"
)

func TestAHandlerFinishesAfterLumaHangsUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rc := newRig(t, hookonce.Luma{}, withStore(strictStore{hookonce.NewMemoryStore()}))
		var finished counter
		handler := rc.Handle(hookonce.HandlerFunc(func(ctx context.Context, d *hookonce.Delivery) error {
			select {
			case <-ctx.Done():
				return ctx.Err()
			case <-time.After(6 * time.Second):
				return finished.HandleDelivery(ctx, d)
			}
		}))
		connection, hangUp := context.WithCancel(t.Context())
		time.AfterFunc(5*time.Second, hangUp)
		serve(handler, lumaProvider.event().Request("/").WithContext(connection))

		time.Sleep(time.Minute)
		assert.Equal(t, 204, deliver(handler, lumaProvider.event()))
		assert.Equal(t, hookonce.OutcomeDuplicate, rc.last().Outcome)
		assert.EqualValues(t, 1, finished.Load())
	})
}

func TestACapturedLumaRequestNeverRunsTwice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const next = "whsec_next"
		rc := newRig(t, hookonce.Luma{}, func(c *hookonce.Config) { c.Secrets = []string{secret, next} })
		var runs counter
		handler := rc.Handle(&runs)
		// Signed as far ahead as can be, it verifies for half an hour.
		captured, body := sign(t, lumaProvider.event().Rotating(next).At(time.Now().Add(15*time.Minute)))
		require.Equal(t, 204, serve(handler, post(captured, body)).Code)

		parts := strings.Split(captured.Get("Webhook-Signature"), ",")
		at, first, second := parts[0], parts[1], parts[2]
		for _, wait := range []time.Duration{0, 30 * time.Minute} {
			time.Sleep(wait)
			for _, respelled := range []string{
				at + "," + first + "," + second, at + "," + first, at + "," + second, first + " , " + at,
				at + ",v1=" + strings.ToUpper(first[3:]), "t=1,x=y,v1=00," + at + "," + first,
			} {
				h := captured.Clone()
				h.Set("Webhook-Signature", respelled)
				h.Set("Webhook-Id", "another")
				rc.log.Reset()
				requireAnswer(t, serve(handler, post(h, body)), 409, "signature_reused")
				assert.Contains(t, rc.log.String(), "level=ERROR")

				h.Set("Webhook-Id", captured.Get("Webhook-Id"))
				assert.Equal(t, 204, serve(handler, post(h, body)).Code)
			}
		}
		time.Sleep(time.Second)
		captured.Set("Webhook-Id", "another")
		assert.Equal(t, 401, serve(handler, post(captured, body)).Code)
		assert.EqualValues(t, 1, runs.Load())
	})
}

func TestEqualLumaBodiesASecondApartBothRun(t *testing.T) {
	var runs counter
	handler, now := newRig(t, hookonce.Luma{}).Handle(&runs), time.Now()
	assert.Equal(t, 204, deliver(handler, lumaProvider.event().WithID("a").At(now)))
	assert.Equal(t, 204, deliver(handler, lumaProvider.event().WithID("b").At(now.Add(time.Second))))
	assert.EqualValues(t, 2, runs.Load())
}

func TestEqualMessagesFromTwoReceiversBothRunUnderAThird(t *testing.T) {
	rc, event := newRig(t, hookonce.Luma{}), lumaProvider.event().At(time.Now())
	for _, name := range []string{"a", "b"} {
		d := event.WithID(name).Delivery()
		d.Receiver = name
		requireOutcome(t, hookonce.OutcomeHandled, nil)(rc.Process(t.Context(), d, new(counter)))
	}
}
