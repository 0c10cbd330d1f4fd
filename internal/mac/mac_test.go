package mac_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hookonce/hookonce/internal/mac"
)

func TestRFC4231Case2(t *testing.T) {
	key := mac.NewKey([]byte("Jefe"))
	for range 3 { // the hash is reused
		require.Equal(t, "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843",
			key.Sum("what do ya ", []byte("want for nothing?")).Hex())
	}
}

func FuzzParseHex(f *testing.F) {
	for _, text := range []string{"", "ab", strings.Repeat("aB", 32), strings.Repeat("a", 65), strings.Repeat("é", 32)} {
		f.Add(text)
	}
	form := regexp.MustCompile(`^[0-9a-fA-F]{64}$`)
	f.Fuzz(func(t *testing.T, text string) {
		sum, ok := mac.ParseHex(text)
		require.Equal(t, form.MatchString(text), ok)
		if ok {
			require.Equal(t, strings.ToLower(text), sum.Hex())
		}
	})
}
