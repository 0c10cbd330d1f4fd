package storetest_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/store/storetest"
)

type (
	claimFunc = func(ctx context.Context, key, owner string, ttl time.Duration) (hookonce.ClaimState, error)

	// broken is a sound store with some of its methods replaced.
	broken struct {
		claim    claimFunc
		complete func(ctx context.Context, key string, keep time.Duration) error
		release  func(ctx context.Context, key, owner string) error
	}
)

func (b *broken) Claim(ctx context.Context, key, owner string, ttl time.Duration) (hookonce.ClaimState, error) {
	return b.claim(ctx, key, owner, ttl)
}

func (b *broken) Complete(ctx context.Context, key string, keep time.Duration) error {
	return b.complete(ctx, key, keep)
}

func (b *broken) Release(ctx context.Context, key, owner string) error {
	return b.release(ctx, key, owner)
}

func TestBrokenStoresFail(t *testing.T) {
	for name, c := range map[string]struct {
		damage func(b *broken, sound hookonce.Store)
		fault  string
	}{
		"check, then set": {func(b *broken, sound hookonce.Store) {
			var checking sync.Mutex
			b.claim = func(ctx context.Context, key, owner string, ttl time.Duration) (hookonce.ClaimState, error) {
				checking.Lock()
				state, err := sound.Claim(ctx, key, owner, ttl)
				if state == hookonce.Acquired {
					err = sound.Release(ctx, key, owner)
				}
				checking.Unlock()
				if state == hookonce.Acquired && err == nil {
					time.Sleep(time.Microsecond)
					_, err = sound.Claim(ctx, key, owner, ttl)
				}
				return state, err
			}
		}, "one of many claimants wins"},
		"Release ignores the owner": {func(b *broken, sound hookonce.Store) {
			var owners sync.Map
			b.claim = func(ctx context.Context, key, owner string, ttl time.Duration) (hookonce.ClaimState, error) {
				state, err := sound.Claim(ctx, key, owner, ttl)
				if state == hookonce.Acquired {
					owners.Store(key, owner)
				}
				return state, err
			}
			b.release = func(ctx context.Context, key, _ string) error {
				owner, _ := owners.LoadOrStore(key, "")
				return sound.Release(ctx, key, owner.(string))
			}
		}, "only the owner releases"},
		"a claim never expires": {func(b *broken, sound hookonce.Store) {
			b.claim = func(ctx context.Context, key, owner string, _ time.Duration) (hookonce.ClaimState, error) {
				return sound.Claim(ctx, key, owner, hookonce.Forever)
			}
		}, "records expire"},
		"Forever overflows": {func(b *broken, sound hookonce.Store) {
			b.complete = func(ctx context.Context, key string, keep time.Duration) error {
				return sound.Complete(ctx, key, keep+time.Millisecond)
			}
		}, "records last"},
		"owners ignore case": {func(b *broken, sound hookonce.Store) {
			b.claim = func(ctx context.Context, key, owner string, ttl time.Duration) (hookonce.ClaimState, error) {
				return sound.Claim(ctx, key, strings.ToLower(owner), ttl)
			}
		}, "keys and owners are distinct"},
		"Complete fails": {func(b *broken, _ hookonce.Store) {
			b.complete = func(context.Context, string, time.Duration) error { return errors.New("disk full") }
		}, `complete is final: Complete("claimed"): disk full`},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				sound := hookonce.NewMemoryStore()
				store := &broken{sound.Claim, sound.Complete, sound.Release}
				require.NoError(t, storetest.Check(t.Context(), store))
				c.damage(store, sound)
				require.ErrorContains(t, storetest.Check(t.Context(), store), c.fault)
			})
		})
	}
}
