package hookonce

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"strings"
	"time"
)

// Config sets up a [Receiver].
type Config struct {
	// Name is required, and must never change: every stored key starts with it.
	// Replicas share it, and every other endpoint or worker has its own.
	// It is trimmed, and may have up to 200 bytes.
	Name string
	// Scheme is required: the provider's rules.
	Scheme Scheme
	// Secrets is required, and read as by [NewVerifier].
	Secrets []string
	// Store is required. [NewMemoryStore] needs no database, but forgets.
	Store Store

	// Logger gets one record for each request, with success at debug level, and
	// never a signature or a payload. nil: [slog.Default].
	Logger *slog.Logger
	// Timeout is the handler's budget. The claim lasts 10 s longer, and must end
	// before the provider's retries do. 0: 30 s.
	Timeout time.Duration
	// MaxBodyBytes is the largest body accepted. 0: 4 MiB, or for Lumeus 256 KiB.
	MaxBodyBytes int64
	// Retention is how long a handled event is remembered. It must cover the
	// provider's retries and the clock tolerance. 0: [Forever] for Lumeo and Lumeus
	// mainnet, 30 days for Luma and Lumeus testnet.
	Retention time.Duration
	// HandleTests passes test deliveries to the handler, with no claim and no
	// dedupe. false: they are verified, answered and dropped.
	HandleTests bool
	// OnResult is called once for each request, on its goroutine, for metrics. nil: none.
	OnResult func(context.Context, Result)
}

const (
	maxNameBytes   = 200
	defaultTimeout = 30 * time.Second
	// claimMargin keeps a claim alive through the store calls around the handler.
	claimMargin = 10 * time.Second
)

// A Receiver verifies, deduplicates and handles the webhooks of one endpoint.
// It is safe for concurrent use, owns no goroutine and needs no closing.
// Printing it shows no secret.
type Receiver struct {
	config    Config // with defaults filled in, and no Secrets
	verifier  *Verifier
	rules     *Rules
	keyPrefix string
}

// NewReceiver returns a receiver, or an error that names what is wrong with c.
func NewReceiver(c Config) (*Receiver, error) {
	verifier, err := NewVerifier(c.Scheme, c.Secrets...)
	if err != nil {
		return nil, err
	}
	rules := &verifier.rules
	c.Secrets = nil
	c.Name = strings.TrimSpace(c.Name)
	c.Timeout = cmp.Or(c.Timeout, defaultTimeout)
	c.MaxBodyBytes = cmp.Or(c.MaxBodyBytes, rules.MaxBodyBytes)
	c.Retention = cmp.Or(c.Retention, rules.Retention)
	if err := c.validate(rules); err != nil {
		return nil, fmt.Errorf("hookonce: %w", err)
	}
	// Escaping keeps the separators of a key out of every part but the last.
	prefix := url.QueryEscape(c.Name) + "/" + url.QueryEscape(rules.Provider)
	if rules.Network != "" {
		prefix += "@" + url.QueryEscape(rules.Network)
	}
	return &Receiver{config: c, verifier: verifier, rules: rules, keyPrefix: prefix}, nil
}

func (c *Config) validate(rules *Rules) error {
	retries := rules.retryWindow()
	switch {
	case c.Name == "":
		return errors.New("Config.Name is required")
	case len(c.Name) > maxNameBytes || !isPlainText(c.Name):
		return fmt.Errorf("Config.Name must be UTF-8 of up to %d bytes, with no control character", maxNameBytes)
	case c.Store == nil:
		return errors.New("Config.Store is required: use a durable store, or NewMemoryStore()")
	case c.Timeout < 0 || c.MaxBodyBytes < 0 || c.Retention < 0:
		return errors.New("Config.Timeout, MaxBodyBytes and Retention must not be negative")
	case c.Timeout < time.Millisecond:
		return fmt.Errorf("Config.Timeout is only %v: multiply by a unit, such as time.Second", c.Timeout)
	case c.Timeout >= cmp.Or(retries, Forever)-claimMargin:
		return fmt.Errorf("Config.Timeout %v is too long: after a crash the claim would outlast %s's retries (%v), and the event would be lost",
			c.Timeout, rules.Provider, retries)
	case c.Retention < retries || c.Retention/2 < rules.Tolerance:
		return fmt.Errorf("Config.Retention %v is too short: it must cover %s's retries (%v) and twice the tolerance (%v), or a duplicate would run",
			c.Retention, rules.Provider, retries, rules.Tolerance)
	}
	return nil
}

// SetSecrets replaces the secrets while requests run. See [Verifier.SetSecrets].
func (rc *Receiver) SetSecrets(secrets ...string) error { return rc.verifier.SetSecrets(secrets...) }

// Rotate adds a secret while requests run. See [Verifier.Rotate].
func (rc *Receiver) Rotate(secret string, grace time.Duration) error {
	return rc.verifier.Rotate(secret, grace)
}

// Process is claim, handler and complete without HTTP. It serves workers on
// at-least-once queues, callers of [Verifier.Verify], and gap filling with
// [Lumeus.UnverifiedDelivery]. It trusts d, and leaves it unchanged.
//
// The error is nil exactly when [Receiver.Handle] would answer 2xx; otherwise try
// again later, unless the outcome is [OutcomeRejected], which will not change.
// The handler's context ends with ctx, or at [Config.Timeout].
//
// A worker needs a Name of its own: under the name that took d in, the event is
// already done. That is an [ErrSameReceiver], not a duplicate.
func (rc *Receiver) Process(ctx context.Context, d *Delivery, h Handler) (Outcome, error) {
	start := time.Now()
	res := rc.newResult()
	defer rc.report(ctx, &res, start)

	var own Delivery
	if d != nil {
		own = *d
	}
	if err := rc.checkSource(&own, h); err != nil {
		res.Outcome, res.Err = OutcomeRejected, err
		return res.Outcome, err
	}
	res.Delivery = &own
	res.Outcome, res.Err = rc.dedupe(ctx, &own, h, start, time.Time{})
	if rc.acknowledges(res.Outcome) {
		return res.Outcome, nil
	}
	return res.Outcome, res.Err
}

func (rc *Receiver) checkSource(d *Delivery, h Handler) error {
	if err := d.settleIdentity(); err != nil {
		return err
	}
	if d.Provider != rc.rules.Provider || d.Network != rc.rules.Network {
		return fmt.Errorf("%w: the delivery has provider %q and network %q, and the receiver %q and %q",
			ErrUnexpectedSource, d.Provider, d.Network, rc.rules.Provider, rc.rules.Network)
	}
	if d.Receiver == rc.config.Name {
		return fmt.Errorf("%w: %q took this delivery in: give a worker's receiver another Name, or to try a failed delivery again, clear its Receiver",
			ErrSameReceiver, d.Receiver)
	}
	return rc.checkRouter(h)
}

// checkRouter catches the wrong provider's router, which would find no handler
// for any event, and so let Luma's and Lumeus's be acknowledged and lost.
func (rc *Receiver) checkRouter(h Handler) error {
	if router, ok := h.(*Router); ok && !router.serves(rc.rules.Provider) {
		return fmt.Errorf("%w: receiver %q is for %s, and all of the router's topics are another provider's",
			ErrUnexpectedSource, rc.config.Name, rc.rules.Provider)
	}
	return nil
}
