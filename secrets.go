package hookonce

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hookonce/hookonce/internal/mac"
	"github.com/hookonce/hookonce/internal/secret"
)

type heldKey struct {
	*mac.Key
	public bool
	index  int
	lapses time.Time // zero for never
}

func (s *heldKey) liveAt(now time.Time) bool { return s.lapses.IsZero() || now.Before(s.lapses) }

func (v *Verifier) parseSecrets(texts []string, newKey func([]byte) *mac.Key) (keys []heldKey, err error) {
	err = secret.Each(texts, v.scheme.Key, func(index int, text string, key []byte) {
		public := slices.ContainsFunc(v.rules.PublicKeyPrefixes, func(prefix string) bool { return strings.HasPrefix(text, prefix) })
		keys = append(keys, heldKey{Key: newKey(key), public: public, index: index})
	})
	return keys, err
}

// SetSecrets replaces all secrets at once, under the rules of [NewVerifier].
// On an error the earlier ones stay.
func (v *Verifier) SetSecrets(secrets ...string) error {
	parsed, err := v.parseSecrets(secrets, mac.NewKey)
	if err != nil {
		return err
	}
	v.keys.Store(&parsed)
	return nil
}

// Rotate adds a secret, and makes the earlier ones expire after grace. One that was due to
// expire sooner still does.
//
//	err := v.Rotate(newSecret, 15*time.Minute)
//
// The new secret gets index 0, and the others follow it. After an error, nothing has
// changed.
func (v *Verifier) Rotate(secret string, grace time.Duration) error {
	if grace < 0 {
		return fmt.Errorf("hookonce: the grace period is negative: %v", grace)
	}
	added, err := v.parseSecrets([]string{secret}, mac.NewKey)
	if err != nil {
		return err
	}
	for {
		earlier := v.keys.Load()
		next := rotated(added[0], *earlier, time.Now(), grace)
		if v.keys.CompareAndSwap(earlier, &next) {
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
		if s.liveAt(now) && !bytes.Equal(s.Bytes(), added.Bytes()) {
			s.index = len(next)
			next = append(next, s)
		}
	}
	return next
}
