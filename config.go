package hookonce

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/hookonce/hookonce/internal/key"
)

// Config sets up a [Receiver]. Printing or logging it shows no secret, except
// as an unexported field of another struct, where package fmt calls no method.
type Config struct {
	// Name is required, and must never change, because every stored key starts
	// with it. Replicas share it, and every other endpoint has its own.
	// It is trimmed, and may have up to 200 bytes.
	Name string
	// Scheme is required. It holds the provider's rules.
	Scheme Scheme
	// Secrets are the secrets that the provider may sign with. [NewVerifier] says how they are
	// read. At least one is required, unless SecretsFor is set.
	Secrets []string
	// SecretsFor replaces Secrets where each of your customers, or tenants, has secrets
	// of its own. It is called for every request, before the signature is checked, and
	// nothing is cached. It cannot read the body, and under [Receiver.Receive] the
	// request has only a context and headers.
	//
	// The tenant is part of every stored key. It may be empty. It has at most 200 bytes,
	// with no control character and no white space around it.
	// Return the id as you have stored it, never as the request spells it: "7" and "07"
	// would each run the same event. Two tenants must never share a secret, because a
	// request for one could then be sent to the other.
	//
	// For an unknown tenant, return no secrets and no error. The answer is then that of a
	// forgery. An error, or a secret that is not usable, is an [ErrSecretsUnavailable].
	SecretsFor func(r *http.Request) (tenant string, secrets []string, err error)
	// Annotate, if set, runs for each authentic delivery before it is deduplicated or stored.
	// It may set d.Subject and d.Unsigned, which is never nil. Where there is no SecretsFor
	// it may also set d.Tenant. A tenant from a header lets a captured request run once for
	// each value, so take it from the signed body, unless the scheme is [Rules.Replayable]. The tenant is
	// part of every key, so events from before you began to set it are no longer known as duplicates.
	//
	// [ErrIgnored] drops the event with a 204, and any other error is a 500. It also runs
	// for [Receiver.Process], with empty headers, but not for [Receiver.Retry].
	Annotate func(ctx context.Context, h http.Header, d *Delivery) error
	// Store is required. [NewMemoryStore] needs no database, but forgets everything at a
	// restart.
	Store Store

	// Logger gets one line for each request, and never a signature or a payload.
	// Success is logged at debug level. Rejected requests get at most 60 lines a minute
	// for each code. The default is [slog.Default].
	Logger *slog.Logger
	// Timeout is how long the handler may run. After a crash, the event stays claimed for this
	// time and 10 seconds more, which must be less than the time for which the provider
	// retries. The default is 30 seconds.
	Timeout time.Duration
	// MaxBodyBytes is the largest body accepted. The default is [Rules.MaxBodyBytes].
	MaxBodyBytes int64
	// Retention is how long a handled event is remembered. It must cover the
	// provider's retries and the clock tolerance. The default is [Rules.Retention].
	Retention time.Duration
	// HandleTests passes test deliveries to the handler. The receiver keeps no record of
	// them, so a copy runs again, except in the inbox. By default they are verified and
	// answered, and reach no handler.
	HandleTests bool
	// OnResult, if set, is called once for each request, on its goroutine. Its context has the
	// request's values, and does not end when the provider stops waiting.
	OnResult func(context.Context, Result)
}

// LogValue gives the settings, with a count in place of the secrets.
func (c Config) LogValue() slog.Value {
	return slog.GroupValue(slog.String("Name", c.Name), slog.String("Scheme", fmt.Sprintf("%T", c.Scheme)),
		slog.String("Secrets", fmt.Sprint(len(c.Secrets), " hidden")), slog.String("Store", fmt.Sprintf("%T", c.Store)),
		slog.Duration("Timeout", c.Timeout), slog.Int64("MaxBodyBytes", c.MaxBodyBytes),
		slog.Duration("Retention", c.Retention), slog.Bool("HandleTests", c.HandleTests))
}

// Format prints [Config.LogValue] under every verb.
func (c Config) Format(f fmt.State, _ rune) { _, _ = fmt.Fprint(f, c.LogValue()) }

// prepare fills in the defaults, and checks the result against the provider's rules.
func (c *Config) prepare(rules *Rules) error {
	c.Name = strings.TrimSpace(c.Name)
	c.Timeout = cmp.Or(c.Timeout, 30*time.Second)
	c.MaxBodyBytes = cmp.Or(c.MaxBodyBytes, rules.MaxBodyBytes)
	c.Retention = cmp.Or(c.Retention, rules.Retention)
	var retries time.Duration
	for _, wait := range rules.RetryWaits {
		retries += wait
	}
	switch {
	case c.Name == "":
		return errors.New("hookonce: Name is required")
	case !key.IsName(c.Name):
		return errors.New("hookonce: Name " + nameLimits)
	case c.Store == nil:
		return errors.New("hookonce: Store is required: use a durable store, or NewMemoryStore()")
	case c.Timeout < 0 || c.MaxBodyBytes < 0 || c.Retention < 0:
		return errors.New("hookonce: Timeout, MaxBodyBytes and Retention must not be negative")
	case min(c.Timeout, c.Retention) < time.Millisecond:
		return fmt.Errorf("hookonce: Retention or Timeout is only %v: multiply by a unit, such as time.Second", min(c.Timeout, c.Retention))
	case c.Timeout >= cmp.Or(retries, Forever)-claimMargin:
		return fmt.Errorf("hookonce: Timeout %v is too long: after a crash the claim would outlast %s's retries (%v), and the event would be lost",
			c.Timeout, cmp.Or(rules.Provider, "the queue"), retries)
	case c.Retention < retries || c.Retention/2 < rules.Tolerance:
		return fmt.Errorf("hookonce: Retention %v is too short: it must cover %s's retries (%v) and twice the tolerance (%v), or a duplicate would run",
			c.Retention, rules.Provider, retries, rules.Tolerance)
	}
	return nil
}
