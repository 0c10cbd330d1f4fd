package hookonce

import (
	"crypto/sha256"
	"hash"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hookonce/hookonce/internal/mac"
)

type countingHash struct {
	hash.Hash
	sums *int
}

func (h countingHash) Sum(b []byte) []byte {
	*h.sums++
	return h.Hash.Sum(b)
}

func TestAForgeryCostsOneMACPerSecretAndHeader(t *testing.T) {
	const secrets = 3
	for scheme, headers := range map[Scheme]int{Lumeo{}: 1, Luma{}: 1, Lumeus{Network: "testnet"}: 2} {
		v, err := NewVerifier(scheme, "whsec_a", "whsec_b", "whsec_c")
		require.NoError(t, err)
		sums := 0
		for i := range secrets {
			(*v.keys.Load())[i].Key = mac.KeyFrom(nil, func() hash.Hash { return countingHash{sha256.New(), &sums} })
		}
		d := &Delivery{ID: "1", Body: []byte(`{}`), SignedAt: time.Now()}
		h, err := scheme.Sign(d, "whsec_forged", "whsec_forged_next")
		require.NoError(t, err)
		h.Set("Webhook-Signature", h.Get("Webhook-Signature")+strings.Repeat(",v1="+strings.Repeat("ab", 32), 4<<20/68))

		_, err = v.Verify(h, d.Body)
		require.ErrorContains(t, err, "no secret matches")
		require.Equal(t, secrets*headers, sums)
	}
}
