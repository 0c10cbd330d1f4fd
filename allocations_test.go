//go:build !race

package hookonce_test

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hookonce/hookonce/hooktest"
)

// The race detector makes sync.Pool drop what it is given, so this runs without it.
func TestAllocationsOfVerify(t *testing.T) {
	limits := map[string]float64{"lumeo": 4, "luma": 4, "lumeus": 9} // one is the copy of the id and the type
	eachProvider(t, func(t *testing.T, p provider) {
		v, small := newVerifier(t, p.scheme, secret), hooktest.Sample(p.scheme, p.topic)
		allocations := func(padding int) float64 {
			padded := fmt.Appendf(nil, `{"padding":"%s",%s`, bytes.Repeat([]byte(`é\n`), padding), small[1:])
			h, body := sign(t, hooktest.NewEvent(p.scheme, secret, padded))
			return testing.AllocsPerRun(100, func() {
				_, err := v.Verify(h, body)
				require.NoError(t, err)
			})
		}
		assert.LessOrEqual(t, allocations(0), limits[p.name])
		assert.Equal(t, allocations(0), allocations(16<<10))
	})
}
