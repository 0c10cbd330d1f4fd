package hookonce

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/hookonce/hookonce/internal/mac"
)

type secret struct {
	key    *mac.Key
	print  [sha256.Size]byte // tells secrets apart without holding them
	index  int
	lapses time.Time // zero: never
}

func (s *secret) liveAt(now time.Time) bool { return s.lapses.IsZero() || now.Before(s.lapses) }

func parseSecrets(scheme Scheme, texts []string) ([]secret, error) {
	var secrets []secret
	for i, text := range texts {
		// Editors on Windows put a byte order mark before a file's text.
		if text = strings.TrimSpace(strings.TrimPrefix(text, "\ufeff")); text == "" {
			continue
		}
		key, err := scheme.Key(text)
		if err != nil {
			return nil, fmt.Errorf("hookonce: the secret at index %d: %w", i, err)
		}
		if len(key) == 0 {
			return nil, fmt.Errorf("hookonce: the secret at index %d gives an empty key", i)
		}
		// The bare hash of a long key would sign as that key does.
		fingerprint := sha256.Sum256(append([]byte("fingerprint:"), key...))
		secrets = append(secrets, secret{key: mac.NewKey(key), print: fingerprint, index: i})
	}
	if len(secrets) == 0 {
		return nil, errors.New("hookonce: no secret: give at least one that is not empty")
	}
	return secrets, nil
}

// SetSecrets replaces all secrets at once, under the rules of [NewVerifier].
// On an error the earlier ones stay.
func (v *Verifier) SetSecrets(secrets ...string) error {
	parsed, err := parseSecrets(v.scheme, secrets)
	if err != nil {
		return err
	}
	v.secrets.Store(&parsed)
	return nil
}

// Rotate adds a secret and ends the earlier ones after grace, or at their own end
// if that is sooner. The new secret gets index 0 and the others follow it.
// On an error nothing changes.
func (v *Verifier) Rotate(secret string, grace time.Duration) error {
	if grace < 0 {
		return fmt.Errorf("hookonce: the grace period is negative: %v", grace)
	}
	added, err := parseSecrets(v.scheme, []string{secret})
	if err != nil {
		return err
	}
	for {
		earlier := v.secrets.Load()
		next := rotated(added[0], *earlier, time.Now(), grace)
		if v.secrets.CompareAndSwap(earlier, &next) {
			return nil
		}
	}
}

func rotated(added secret, earlier []secret, now time.Time, grace time.Duration) []secret {
	next := []secret{added}
	end := now.Add(grace)
	for _, s := range earlier {
		if s.liveAt(end) {
			s.lapses = end
		}
		if s.liveAt(now) && s.print != added.print {
			s.index = len(next)
			next = append(next, s)
		}
	}
	return next
}
