// Package expiry spells durations for the durable stores.
package expiry

import (
	"math"
	"time"
)

// Millis returns d in milliseconds, rounded up so that nothing expires early.
// It reports false for the longest duration, which means for ever.
func Millis(d time.Duration) (ms int64, expires bool) {
	return max(d-1, 0).Milliseconds() + 1, d != math.MaxInt64
}
