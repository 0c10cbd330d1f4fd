package hookonce

import (
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/hookonce/hookonce/internal/mac"
	"github.com/hookonce/hookonce/internal/secret"
)

type heldKey struct {
	key    *mac.Key
	print  [sha256.Size]byte // tells secrets apart without holding them
	index  int
	lapses time.Time // zero: never
}

func (s *heldKey) liveAt(now time.Time) bool { return s.lapses.IsZero() || now.Before(s.lapses) }

func parseSecrets(scheme Scheme, texts []string) (keys []heldKey, err error) {
	err = secret.Each(texts, scheme.Key, func(index int, _ string, key []byte) {
		// The bare hash of a long key would sign as that key does.
		fingerprint := sha256.Sum256(append([]byte("fingerprint:"), key...))
		keys = append(keys, heldKey{key: mac.NewKey(key), print: fingerprint, index: index})
	})
	return keys, err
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

func rotated(added heldKey, earlier []heldKey, now time.Time, grace time.Duration) []heldKey {
	next := []heldKey{added}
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
