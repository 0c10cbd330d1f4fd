package hookonce_test

import (
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/hooktest"
)

// indexOf returns the index at which v holds a secret, or -1.
func indexOf(t *testing.T, v *hookonce.Verifier, secret string) int {
	t.Helper()
	d, err := v.Verify(sign(t, hooktest.NewEvent(hookonce.Lumeo{}, secret, []byte(`{"id":1,"type":"t"}`))))
	if err != nil {
		require.ErrorIs(t, err, hookonce.ErrInvalidSignature)
		return -1
	}
	return d.SecretIndex
}

func TestSecretsAsSaved(t *testing.T) {
	v := newVerifier(t, hookonce.Lumeo{}, "", " a\r\n", "\n", "\ufeffb\n")
	assert.Equal(t, 1, indexOf(t, v, "a"))
	assert.Equal(t, 3, indexOf(t, v, "b"))
}

func TestUnusableSecrets(t *testing.T) {
	for cause, secrets := range map[string][]string{
		"no secret":                              {"", " \n"},
		"index 1: it does not start with whsec_": {secret, "hunter2"},
		"it is in quotes":                        {`"whsec_hunter2"`},
		"two whsec_ secrets":                     {"whsec_hunter2, whsec_hunter2"},
		"nothing follows whsec_":                 {"whsec_"},
	} {
		for _, s := range []hookonce.Scheme{hookonce.Luma{}, testnet} {
			_, err := hookonce.NewVerifier(s, secrets...)
			require.ErrorContains(t, err, cause)
			assert.NotContains(t, err.Error(), "hunter2")
		}
	}
}

func TestSetSecrets(t *testing.T) {
	v := newVerifier(t, hookonce.Lumeo{}, "a")
	require.ErrorContains(t, v.SetSecrets(""), "no secret")
	require.ErrorContains(t, v.Rotate("", 0), "no secret")
	require.ErrorContains(t, v.Rotate("b", -1), "negative")
	assert.Equal(t, 0, indexOf(t, v, "a"))

	require.NoError(t, v.SetSecrets("b", "c"))
	assert.Equal(t, -1, indexOf(t, v, "a"))
	assert.Equal(t, 1, indexOf(t, v, "c"))
}

func TestRotate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := newVerifier(t, hookonce.Lumeo{}, "a")
		indexes := func() []int { return []int{indexOf(t, v, "a"), indexOf(t, v, "b"), indexOf(t, v, "c")} }

		require.NoError(t, v.Rotate("b", 15*time.Minute))
		time.Sleep(10 * time.Minute)
		require.NoError(t, v.Rotate("c", time.Hour))
		assert.Equal(t, []int{2, 1, 0}, indexes())

		time.Sleep(5 * time.Minute)
		assert.Equal(t, []int{-1, 1, 0}, indexes(), "the second rotation must not prolong a")

		require.NoError(t, v.Rotate("c", hookonce.Forever))
		assert.Equal(t, []int{-1, 1, 0}, indexes(), "a repeated rotation changes nothing")
		time.Sleep(55 * time.Minute)
		assert.Equal(t, []int{-1, -1, 0}, indexes())

		require.NoError(t, v.Rotate("a", 0))
		assert.Equal(t, []int{0, -1, -1}, indexes())
	})
}

func TestSecretsChangeWhileRequestsRun(t *testing.T) {
	rc := newRig(t, hookonce.Lumeo{})
	var runs counter
	handler := rc.Handle(&runs)
	var wg sync.WaitGroup
	for i := range 100 {
		wg.Go(func() { assert.Equal(t, 204, deliver(handler, lumeoProvider.event().Twin())) })
		wg.Go(func() { assert.NoError(t, rc.Rotate(fmt.Sprint("next", i), time.Hour)) })
		wg.Go(func() { assert.NoError(t, rc.SetSecrets("other", secret)) })
	}
	wg.Wait()
	assert.EqualValues(t, 100, runs.Load())
}

func TestTextThatAnyoneCanGuessIsNoSecret(t *testing.T) {
	for cause, texts := range map[string][]string{
		"in quotes": {`""`, `"" # none`, `''`, `"abc"`, " 'abc'\n", "`abc`", `“abc”`, `\"\"`},
		"not expanded": {
			"${OLD_SECRET}", "${OLD:-}", "$OLD_SECRET", "$old_secret", "$(OLD)", "%OLD_SECRET%", "$env:OLD", "{{ .Values.old }}",
			"${{ secrets.OLD }}", "#{OLD}#", "{old}", "<your-secret>", "<%= ENV['OLD'] %>", "%(old)s", "whsec_${OLD}",
			"$oldSecret", "__OLD__", "@OLD@",
		},
		"a missing value": {"null", "NULL", "nil", "<nil>", "None", "undefined", "(null)", "<no value>", "whsec_undefined"},
	} {
		for _, text := range texts {
			eachProvider(t, func(t *testing.T, p provider) {
				_, err := hookonce.NewVerifier(p.scheme, secret, text)
				require.ErrorContains(t, err, cause, text)
				require.ErrorContains(t, newVerifier(t, p.scheme, secret).Rotate(text, 0), cause)
			})
		}
	}
	for _, odd := range []string{"a", "0", "$ecret", "$2b$12$abc", `"abc`, "it's", "nullify", "a${b}c", "100%", "{550e8400-e29b}", "<3", "pa ss"} {
		assert.Equal(t, 0, indexOf(t, newVerifier(t, hookonce.Lumeo{}, odd), odd))
	}
}
