package header_test

import (
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hookonce/hookonce/internal/header"
	"github.com/hookonce/hookonce/internal/mac"
)

func seed(f *testing.F) {
	sum := strings.Repeat("aB", 32)
	for _, value := range []string{
		"", ",", "t=,v1=", "t=1,v1=" + sum, " t = 1 , v1 = " + sum, "v1=" + sum + ",t=1", "t=1,v1=" + sum + ",", "t=1,t=2,v1=" + sum,
		"t=+1,v1=" + sum, "t=1_0,v1=" + sum, "t=1234567890123,v1=" + sum, "t=1,v1=zz,v2=" + sum, "t=1,v1=" + sum + ",v1=" + sum,
	} {
		f.Add(value)
	}
}

func FuzzParse(f *testing.F) {
	seed(f)
	f.Fuzz(func(t *testing.T, value string) {
		timestamp, macs, err := header.Parse("H", value)
		if err != nil {
			require.ErrorIs(t, err, header.ErrForm)
			return
		}
		require.Regexp(t, `^[0-9]{1,12}$`, timestamp)
		require.NotEmpty(t, macs)
		for _, sum := range macs {
			require.Contains(t, strings.ToLower(value), mac.Sum(sum).Hex())
		}
	})
}

func FuzzParseStrict(f *testing.F) {
	seed(f)
	form := regexp.MustCompile(`^t=([0-9]{1,12}),v1=([0-9a-fA-F]{64})$`)
	f.Fuzz(func(t *testing.T, value string) {
		timestamp, sum, err := header.ParseStrict("H", value)
		ok := err == nil
		want := form.FindStringSubmatch(value)
		require.Equal(t, want != nil, ok)
		if ok {
			require.Equal(t, want[1], timestamp)
			require.Equal(t, strings.ToLower(want[2]), sum.Hex())
		}
	})
}

func TestParseReadsWhatSignWrites(t *testing.T) {
	a, b := mac.NewKey([]byte("a")), mac.NewKey([]byte("b"))
	timestamp, macs, err := header.Parse("H", strings.NewReplacer("=", " = ", ",", " , ").Replace(header.Sign(time.Unix(7, 0), []byte("m"), a, b)))
	require.NoError(t, err)
	require.Len(t, macs, 2)
	require.Equal(t, "7", timestamp)
	require.Equal(t, []mac.Sum{a.Sum("7.", []byte("m")), b.Sum("", []byte("7.m"))}, []mac.Sum{mac.Sum(macs[0]), mac.Sum(macs[1])})
}

func TestASplitListIsJoinedAndReadOnce(t *testing.T) {
	for sent, want := range map[string]string{
		"v1,a, v1,b": "v1,a,v1,b", "v1,a, v1,b,v1,a, v1,b": "v1,a,v1,b", "v1,a,v1,a": "v1,a", "v1,v1": "v1", "t=1,v1=a,t=1,v1=b": "t=1,v1=a",
	} {
		require.Equal(t, want, header.Get(map[string][]string{"H": strings.Split(sent, ",")}, "H"), sent)
	}
}
