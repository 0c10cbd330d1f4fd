package hookonce

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/hookonce/hookonce/internal/mac"
	"github.com/hookonce/hookonce/internal/secret"
)

var errSecretsFor = errors.New("hookonce: a receiver with SecretsFor has no other secrets: leave Secrets empty, and do not call SetSecrets or Rotate")

// verifyForTenant verifies a request with the secrets that [Config.SecretsFor] gives for it.
func (rc *Receiver) verifyForTenant(a *attempt, r *http.Request, body []byte) (*Delivery, error) {
	ctx, cancel := context.WithDeadline(context.WithoutCancel(r.Context()), rc.deduper.deadline(a, claiming))
	defer cancel()
	bodiless := r.WithContext(ctx)
	bodiless.Body, bodiless.GetBody = http.NoBody, nil
	tenant, secrets, err := rc.secretsFor(bodiless)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrSecretsUnavailable, err)
	}
	keys, err := rc.verifier.parseSecrets(secrets, mac.OneUse)
	switch {
	case errors.Is(err, secret.ErrNone):
		// The scheme gives the same error as for a forgery, so that the answer does not say which tenants exist.
		_, err = rc.verifier.verify(a.received, r.Header, body, nil, "")
		return nil, fmt.Errorf("%w (SecretsFor gave no secret for tenant %.200q)", err, tenant)
	case err != nil:
		return nil, fmt.Errorf("%w: tenant %.200q: %w", ErrSecretsUnavailable, tenant, err)
	case !isName(tenant):
		return nil, fmt.Errorf("%w: the tenant %s", ErrSecretsUnavailable, nameLimits)
	}
	return rc.verifier.verify(a.received, r.Header, body, keys, tenant)
}
