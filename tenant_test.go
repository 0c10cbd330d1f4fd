package hookonce_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/hooktest"
)

// tenants has a secret for each tenant that a request's X-Tenant header can name.
func tenants(secrets map[string][]string) func(*hookonce.Config) {
	return func(c *hookonce.Config) {
		c.Secrets, c.SecretsFor = nil, func(r *http.Request) (string, []string, error) {
			return r.Header.Get("X-Tenant"), secrets[r.Header.Get("X-Tenant")], nil
		}
	}
}

func as(tenant string, e hooktest.Event) *http.Request {
	r := e.Request("/")
	r.Header.Set("X-Tenant", tenant)
	return r
}

func TestEachTenantHasItsOwnSecretsAndRecords(t *testing.T) {
	eachProvider(t, func(t *testing.T, p provider) {
		var keys []string
		secrets := map[string][]string{"": {secret}, "a/b@c": {"", "whsec_a/b@c"}, "b": {"whsec_b"}}
		rc := newRig(t, p.scheme, tenants(secrets), withHook(func(_ context.Context, _, key string) error {
			keys = append(keys, key)
			return nil
		}))
		now, body := time.Now(), hooktest.Sample(p.scheme, p.topic)
		signedFor := func(tenant string) hooktest.Event {
			return hooktest.NewEvent(p.scheme, secrets[tenant][len(secrets[tenant])-1], body).At(now)
		}
		var runs counter
		for tenant, prefix := range map[string]string{"": "test/", "a/b@c": "test@a%2Fb%40c/", "b": "test@b/"} {
			keys = nil
			for range 2 {
				require.Equal(t, 204, serve(rc.Handle(&runs), as(tenant, signedFor(tenant))).Code)
			}
			d := throughJSON(t, rc.last().Delivery)
			assert.Equal(t, tenant, d.Tenant)
			assert.Equal(t, tenant != "", d.Version == 2)
			requireOutcome(t, hookonce.OutcomeDuplicate, nil)(rc.Retry(t.Context(), d, &runs))
			requireOutcome(t, hookonce.OutcomeHandled, nil)(newWorker(t, hookonce.WorkerConfig{Store: hookedStore{hookonce.NewMemoryStore(), func(_ context.Context, _, key string) error {
				keys = append(keys, strings.TrimPrefix(key, "test:"))
				return nil
			}}}).Process(t.Context(), d, new(counter)))
			for _, key := range keys {
				assert.True(t, strings.HasPrefix(key, prefix+p.name), key)
			}
		}
		assert.EqualValues(t, 3, runs.Load())

		forged := serve(rc.Handle(&runs), as("b", signedFor("a/b@c")))
		requireAnswer(t, forged, 401, "invalid_webhook_signature")
		revoked := signedFor("b")
		secrets["b"] = []string{" "}
		for _, tenant := range []string{"b", "unknown", strings.Repeat("x", 300)} {
			assert.Equal(t, forged, serve(rc.Handle(&runs), as(tenant, revoked)))
			require.ErrorContains(t, rc.last().Err, "no secret for tenant")
		}
	})
}

func TestSecretsThatCannotBeLookedUpLetNothingIn(t *testing.T) {
	for cause, lookUp := range map[string]func(*http.Request) (string, []string, error){
		"deadline exceeded": func(r *http.Request) (string, []string, error) {
			<-r.Context().Done()
			return "a", []string{secret}, r.Context().Err()
		},
		"index 1: it is a word for a missing value": func(*http.Request) (string, []string, error) { return "a", []string{secret, "null"}, nil },
		"does not start with whsec_":                func(*http.Request) (string, []string, error) { return "a", []string{"hunter2"}, nil },
		"no white space around it":                  func(*http.Request) (string, []string, error) { return "a\u00a0", []string{secret}, nil },
		"the tenant must be":                        func(*http.Request) (string, []string, error) { return "a\nb", []string{secret}, nil },
	} {
		synctest.Test(t, func(t *testing.T) {
			rc := newRig(t, hookonce.Luma{}, func(c *hookonce.Config) { c.Secrets, c.SecretsFor = nil, lookUp })
			requireAnswer(t, serve(rc.Handle(hookonce.HandlerFunc(explode)), lumaProvider.event().Request("/")), 503, "secrets_unavailable")
			require.ErrorContains(t, rc.last().Err, cause)
			assert.Less(t, rc.last().Duration, 5*time.Second)
			assert.Contains(t, rc.log.String(), "level=ERROR")
			assert.NotContains(t, rc.log.String(), "hunter2")
		})
	}
}

func TestSecretsForSeesNoBodyAndHasNoRival(t *testing.T) {
	type key struct{}
	c := hookonce.Config{Name: "n", Scheme: hookonce.Lumeo{}, Store: hookonce.NewMemoryStore(), SecretsFor: func(r *http.Request) (string, []string, error) {
		body, err := io.ReadAll(r.Body)
		assert.Empty(t, body)
		assert.Equal(t, "kept", r.Context().Value(key{}))
		return r.URL.Query().Get("tenant"), []string{secret}, err
	}}
	rc, err := hookonce.NewReceiver(c)
	require.NoError(t, err)
	ctx := context.WithValue(t.Context(), key{}, "kept")
	h, body := sign(t, lumeoProvider.event())
	assert.Equal(t, 204, serve(rc.Handle(new(counter)), post(h, body).WithContext(ctx)).Code)
	assert.Equal(t, hookonce.OutcomeDuplicate, rc.Receive(ctx, h, body, new(counter)).Outcome)

	require.ErrorContains(t, rc.SetSecrets(secret), "SecretsFor")
	require.ErrorContains(t, rc.Rotate(secret, 0), "SecretsFor")
	c.Secrets = []string{secret}
	_, err = hookonce.NewReceiver(c)
	require.ErrorContains(t, err, "SecretsFor")
}

func TestAWrongSecretIsLoggedWithItsTenant(t *testing.T) {
	rc := newRig(t, hookonce.Luma{}, func(c *hookonce.Config) {
		c.Secrets, c.SecretsFor = nil, func(*http.Request) (string, []string, error) { return "choir", []string{"whsec_other"}, nil }
	})
	requireAnswer(t, serve(rc.Handle(new(counter)), lumaProvider.event().Request("/")), 401, "invalid_webhook_signature")
	require.ErrorContains(t, rc.last().Err, `(tenant "choir")`)
}
