package integration

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/gofiber/fiber/v3"
	"github.com/gofiber/fiber/v3/middleware/adaptor"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/stripe/stripe-go/v85"
	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel/propagation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/hooktest"
	"github.com/hookonce/hookonce/inbox"
	"github.com/hookonce/hookonce/inbox/inboxui"
	"github.com/hookonce/hookonce/schemes"
	"github.com/hookonce/hookonce/store/sqlstore"
)

func verify(secret string, h http.Header, body []byte) (*hookonce.Delivery, error) {
	v, err := hookonce.NewVerifier(hookonce.Lumeo{}, secret)
	if err != nil {
		return nil, err
	}
	return v.Verify(h, body)
}

func TestTheRecipeThatOnlyVerifies(t *testing.T) {
	h, body, err := payout().Sign()
	require.NoError(t, err)
	d, err := verify(hooktest.Secret, h, body)
	require.NoError(t, err)
	assert.Equal(t, "payout.settled", d.Type)
	_, err = verify("whsec_another", h, body)
	require.ErrorIs(t, err, hookonce.ErrInvalidSignature)
}

func gormTx(ctx context.Context, db *gorm.DB, store *sqlstore.Store) *gorm.DB {
	tx := db.WithContext(ctx)
	tx.Statement.ConnPool = store.Tx(ctx)
	return tx
}

func addPayment(ctx context.Context, queries *Queries, store *sqlstore.Store, id string) error {
	return queries.WithTx(store.Tx(ctx)).AddPayment(ctx, id)
}

func TestTheRecipesForGORMAndSqlc(t *testing.T) {
	c := newBackend(t, "postgres").migrated(t)
	db, err := gorm.Open(postgres.New(postgres.Config{Conn: c.DB}))
	require.NoError(t, err)
	type Effect struct{ ID string }

	for i, way := range []struct {
		name  string
		rows  int
		write func(ctx context.Context, id string) error
	}{
		{"GORM", 1, func(ctx context.Context, id string) error { return gormTx(ctx, db, c.SQL).Create(&Effect{id}).Error }},
		{"GORM's own Transaction inside", 1, func(ctx context.Context, id string) error {
			return gormTx(ctx, db, c.SQL).Transaction(func(tx *gorm.DB) error { return tx.Create(&Effect{id}).Error })
		}},
		{"the trap of WithContext", 2, func(ctx context.Context, id string) error { return db.WithContext(ctx).Create(&Effect{id}).Error }},
		{"sqlc", 1, func(ctx context.Context, id string) error { return addPayment(ctx, New(c.DB), c.SQL, id) }},
	} {
		t.Run(way.name, func(t *testing.T) {
			failure := errDown
			endpoint := newReceiver(t, hookonce.Lumeo{}, c.Store).Handle(c.SQL.InTx(hookonce.HandlerFunc(func(ctx context.Context, d *hookonce.Delivery) error {
				return errors.Join(way.write(ctx, d.ID), failure)
			})))
			event := payout().WithID(eventID(i))
			require.Equal(t, http.StatusInternalServerError, serve(endpoint, event).Code)
			failure = nil
			for range 2 {
				require.Equal(t, http.StatusNoContent, serve(endpoint, event).Code)
			}
			assert.Equal(t, way.rows, count(t, c, `effects WHERE id = '`+eventID(i)+`'`))
		})
	}
}

func saveTrace(ctx context.Context, _ http.Header, d *hookonce.Delivery) error {
	propagation.TraceContext{}.Inject(ctx, propagation.MapCarrier(d.Unsigned))
	return nil
}

func traced(tracer trace.Tracer, events hookonce.Handler) hookonce.HandlerFunc {
	return func(ctx context.Context, d *hookonce.Delivery) error {
		ctx = propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier(d.Unsigned))
		ctx, span := tracer.Start(ctx, "attempt")
		defer span.End()
		return events.HandleDelivery(ctx, d)
	}
}

func TestTheTraceRecipe(t *testing.T) {
	s, spans := newScene(t, newBackend(t, "sqlite")), tracetest.NewSpanRecorder()
	traces := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
	in := s.inbox(inbox.Config{Handler: s.c.SQL.InTx(traced(traces.Tracer("test"), effect(s.c, nil)))})
	c := config(hookonce.Lumeo{}, s.c.Store)
	c.Annotate = saveTrace
	rc, err := hookonce.NewReceiver(c)
	require.NoError(t, err)

	serve(otelhttp.NewHandler(rc.Handle(in.Inbox), "request", otelhttp.WithTracerProvider(traces)), payout())
	s.drain(in)
	require.Len(t, spans.Ended(), 2)
	request, attempt := spans.Ended()[0], spans.Ended()[1]
	assert.Equal(t, request.SpanContext().WithRemote(true), attempt.Parent())
	assert.Equal(t, 1, count(t, s.c, "effects"))
}

func measure(registry prometheus.Registerer, stage string) func(context.Context, hookonce.Result) {
	seconds := prometheus.NewHistogramVec(
		prometheus.HistogramOpts{Name: "webhook_" + stage + "_seconds"}, []string{"receiver", "outcome", "code"})
	registry.MustRegister(seconds)
	return func(_ context.Context, r hookonce.Result) {
		if r.Delivery != nil {
			r.Receiver = cmp.Or(r.Delivery.Receiver, r.Receiver) // in place of "inbox"
		}
		seconds.WithLabelValues(r.Receiver, string(r.Outcome), hookonce.Code(r.Err)).Observe(r.Duration.Seconds())
	}
}

func TestTheMetricsRecipe(t *testing.T) {
	s, registry := newScene(t, newBackend(t, "sqlite")), prometheus.NewRegistry()
	in := s.inbox(inbox.Config{Handler: new(counter), OnResult: measure(registry, "attempt")})
	c := config(hookonce.Lumeo{}, s.c.Store)
	c.Name, c.OnResult = "payouts", measure(registry, "request")
	rc, err := hookonce.NewReceiver(c)
	require.NoError(t, err)
	serve(rc.Handle(in.Inbox), payout())
	serve(rc.Handle(in.Inbox), guest())
	s.drain(in)

	families, err := registry.Gather()
	require.NoError(t, err)
	var series []string
	for _, family := range families {
		for _, m := range family.GetMetric() {
			words := []string{family.GetName()}
			for _, label := range m.GetLabel() {
				words = append(words, label.GetValue())
			}
			series = append(series, strings.Join(words, ","))
		}
	}
	assert.ElementsMatch(t, []string{
		"webhook_attempt_seconds,,handled,payouts",
		"webhook_request_seconds,,handled,payouts",
		"webhook_request_seconds,invalid_webhook_signature,rejected,payouts",
	}, series)
}

func onMeterError(events *hookonce.Router, client *stripe.Client, alert func(*stripe.BillingMeter) error) {
	type thin = stripe.V1BillingMeterErrorReportTriggeredEventNotification
	hookonce.On(events, "v1.billing.meter.error_report_triggered", func(ctx context.Context, e hookonce.Event[thin]) error {
		n, err := stripe.EventNotificationFromJSON(e.Body, *client)
		if err != nil {
			return err
		}
		meter, err := n.(*thin).FetchRelatedObject(ctx)
		if err != nil {
			return err
		}
		return alert(meter)
	})
}

func TestTheRecipeForThinEvents(t *testing.T) {
	url := vendorAPI(t, map[string]http.HandlerFunc{
		"GET /v1/billing/meters/mtr_1": vendorAnswer(http.StatusOK, `{"id":"mtr_1","display_name":"Calls"}`),
	})
	backends := stripe.NewBackendsWithConfig(&stripe.BackendConfig{
		URL: &url, MaxNetworkRetries: new(int64(0)), LeveledLogger: &stripe.LeveledLogger{Level: stripe.LevelNull},
	})
	scheme, events := schemes.Stripe{Mode: "live", APIVersion: stripe.APIVersion}, hookonce.NewRouter()
	var alerts []string
	onMeterError(events, stripe.NewClient(vendorKey, stripe.WithBackends(backends)), func(meter *stripe.BillingMeter) error {
		alerts = append(alerts, meter.DisplayName)
		return nil
	})
	endpoint := newReceiver(t, scheme, hookonce.NewMemoryStore()).Handle(events)
	event := hooktest.NewEvent(scheme, hooktest.Secret, []byte(`{"id":"evt_1","object":"v2.core.event","livemode":true,
		"type":"v1.billing.meter.error_report_triggered","created":"2027-01-01T00:00:00.000Z",
		"related_object":{"id":"mtr_1","type":"billing.meter","url":"/v1/billing/meters/mtr_1"}}`))
	for range 2 {
		assert.Equal(t, http.StatusNoContent, serve(endpoint, event).Code)
	}
	assert.Equal(t, []string{"Calls"}, alerts)
}

func mountFiber(app *fiber.App, rc *hookonce.Receiver, events *hookonce.Router, existing fiber.Handler) {
	app.Post("/typed", adaptor.HTTPHandler(rc.Handle(events)))
	app.Post("/wrapped", adaptor.HTTPHandler(rc.Wrap(adaptor.FiberHandler(existing))))
}

func TestTheFiberRecipe(t *testing.T) {
	// statuses sends one event three times to a handler whose first run fails.
	statuses := func(path string) (got []int, runs int) {
		run := func(context.Context, *hookonce.Delivery) error {
			if runs++; runs == 1 {
				return errDown
			}
			return nil
		}
		existing := func(c fiber.Ctx) error {
			assert.Equal(t, payout().Delivery().Body, c.Body())
			if err := run(t.Context(), nil); err != nil {
				return err
			}
			return c.SendStatus(http.StatusNoContent)
		}
		app, rc, events := fiber.New(), newReceiver(t, hookonce.Lumeo{}, hookonce.NewMemoryStore()), hookonce.NewRouter()
		events.Fallback(run)
		mountFiber(app, rc, events, existing)
		app.Post("/trap", adaptor.HTTPMiddleware(rc.Wrap), existing)
		for range 3 {
			response, err := app.Test(payout().Request("http://localhost"+path), fiber.TestConfig{Timeout: time.Minute})
			require.NoError(t, err)
			require.NoError(t, response.Body.Close())
			got = append(got, response.StatusCode)
		}
		return got, runs
	}
	for path, want := range map[string]int{"/typed": 2, "/wrapped": 2, "/trap": 3} {
		got, runs := statuses(path)
		assert.Equal(t, []int{500, 204, 204}, got, path)
		assert.Equal(t, want, runs, path)
	}
}

func TestATimeoutHandlerInsideWrapTurnsSilenceInto200(t *testing.T) {
	rc, silent := newReceiver(t, hookonce.Lumeo{}, hookonce.NewMemoryStore()), http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
	assert.Equal(t, http.StatusInternalServerError, serve(rc.Wrap(silent), payout()).Code)
	assert.Equal(t, http.StatusOK, serve(rc.Wrap(http.TimeoutHandler(silent, time.Minute, "")), payout()).Code)
}

func mountPage(mux *http.ServeMux, in *inbox.Inbox, role func(*http.Request) string) error {
	page, err := inboxui.New(in, inboxui.Config{Allow: func(r *http.Request) inboxui.Access {
		admin := role(r) == "admin"
		return inboxui.Access{View: admin || role(r) == "support", Bodies: admin, Change: admin}
	}})
	if err != nil {
		return err
	}
	mux.Handle("/admin/webhooks/", http.StripPrefix("/admin/webhooks", page))
	return nil
}

func TestTheRecipeThatMountsThePage(t *testing.T) {
	s, mux := newScene(t, newBackend(t, "sqlite")), http.NewServeMux()
	in := s.inbox(inbox.Config{})
	s.put(in, "payouts", "evt_1")
	require.NoError(t, mountPage(mux, in.Inbox, func(r *http.Request) string { return r.Header.Get("Role") }))
	for role, sees := range map[string]bool{"admin": true, "support": true, "": false} {
		r, w := httptest.NewRequest(http.MethodGet, "/admin/webhooks/", nil), httptest.NewRecorder()
		r.Header.Set("Role", role)
		mux.ServeHTTP(w, r)
		assert.Equal(t, sees, w.Code == http.StatusOK, role)
		assert.Equal(t, sees, strings.Contains(w.Body.String(), "evt_1"), role)
	}
}

type privacy struct {
	Shop     string              `json:"shop_domain"`
	Customer *struct{ ID int64 } `json:"customer"`
	Orders   []int64             `json:"orders_to_redact"`
}

func annotateShop(_ context.Context, _ http.Header, d *hookonce.Delivery) error {
	d.Tenant = d.Unsigned["X-Shopify-Shop-Domain"]
	var p privacy
	if d.Subject == "" && d.Decode(&p) == nil && p.Customer != nil && p.Customer.ID != 0 {
		d.Subject = fmt.Sprint(p.Customer.ID)
	}
	return nil
}

// yours exports or erases the data in your own tables.
func onPrivacy(events *hookonce.Router, in *inbox.Inbox, yours func(context.Context, hookonce.Event[privacy]) error) {
	handle := func(ctx context.Context, e hookonce.Event[privacy]) error {
		if e.Tenant == "" || e.Tenant != e.Data.Shop || (e.Type == "shop/redact") != (e.Data.Customer == nil) {
			return inbox.Permanent(errors.New("the headers do not fit the signed body"))
		}
		if err := yours(ctx, e); err != nil || e.Type == "customers/data_request" {
			return err
		}
		f := inbox.Filter{Receiver: e.Receiver, Tenant: e.Tenant}
		if e.Data.Customer != nil {
			for _, id := range append(e.Data.Orders, e.Data.Customer.ID) {
				f.Subject = fmt.Sprint(id)
				if _, err := in.DeleteAll(ctx, f); err != nil {
					return err
				}
			}
			f = inbox.Filter{Key: e.Key()}
		}
		_, err := in.DeleteAll(ctx, f)
		return err
	}
	for _, topic := range []hookonce.Topic[privacy]{"customers/data_request", "customers/redact", "shop/redact"} {
		hookonce.On(events, topic, handle)
	}
}

func TestTheShopifyRecipe(t *testing.T) {
	eachBackend(t, sqlKinds, func(t *testing.T, b backend) {
		s, events := newScene(t, b), hookonce.NewRouter()
		in := s.inbox(inbox.Config{Handler: events})
		var asked []string
		onPrivacy(events, in.Inbox, func(_ context.Context, e hookonce.Event[privacy]) error {
			asked = append(asked, e.ID)
			return nil
		})
		events.Fallback(new(counter).HandleDelivery)
		c := config(schemes.Shopify{}, s.c.Store)
		c.Annotate = annotateShop
		rc, err := hookonce.NewReceiver(c)
		require.NoError(t, err)
		endpoint := rc.Handle(in.Inbox)
		send := func(id, shop, topic, body string) {
			r, w := hooktest.NewEvent(c.Scheme, hooktest.Secret, []byte(body)).WithType(topic).WithID(id).Request("/"), httptest.NewRecorder()
			r.Header.Set("X-Shopify-Shop-Domain", shop)
			endpoint.ServeHTTP(w, r)
			require.Equal(t, http.StatusNoContent, w.Code)
			s.drain(in)
		}
		kept := func() (ids []string) {
			for entry, err := range in.List(t.Context(), inbox.Filter{OldestFirst: true}) {
				require.NoError(t, err)
				ids = append(ids, entry.Delivery.ID)
			}
			return ids
		}
		const ada = `{"shop_domain":"a","customer":{"id":7},"orders_to_redact":[820982911946154508]}`

		send("order", "a", "orders/create", `{"id":820982911946154508,"customer":{"id":7}}`)
		send("refund", "a", "refunds/create", `{"id":5,"order_id":820982911946154508}`)
		send("customer", "a", "customers/update", `{"id":7}`)
		send("other order", "a", "orders/create", `{"id":2}`)
		send("other shop", "b", "customers/update", `{"id":7}`)
		send("request", "a", "customers/data_request", `{"shop_domain":"a","customer":{"id":7}}`)
		send("no customer id", "a", "customers/redact", `{"shop_domain":"a","customer":{"email":"bo@example.com"}}`)
		require.Len(t, kept(), 6)
		send("redact", "a", "customers/redact", ada)
		require.Equal(t, []string{"other order", "other shop"}, kept())

		send("false shop", "b", "shop/redact", `{"shop_domain":"a"}`)
		send("false topic", "a", "shop/redact", ada)
		send("no shop", "", "shop/redact", `{"id":2}`)
		for _, id := range []string{"false shop", "false topic", "no shop"} {
			assert.Contains(t, s.expect(in, id, inbox.Failed).LastError, "do not fit the signed body")
		}

		send("uninstalled", "a", "shop/redact", `{"shop_domain":"a"}`)
		assert.Equal(t, []string{"other shop", "false shop", "no shop"}, kept())
		assert.Equal(t, []string{"request", "no customer id", "redact", "uninstalled"}, asked)
	})
}
