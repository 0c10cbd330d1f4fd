package schemes_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hookonce/hookonce/hooktest"
)

const shopDomain = "X-Shopify-Shop-Domain"

// factsOf adds headers to a signed request, and overwrites their memory after Verify, as fiber does.
func factsOf(t *testing.T, s sender, extra map[string]string) map[string]string {
	h, body := sign(t, s.event(secret))
	var buffers [][]byte
	reused := func(text string) string {
		buffer := []byte(text)
		buffers = append(buffers, buffer)
		return unsafe.String(unsafe.SliceData(buffer), len(buffer))
	}
	for name, value := range extra {
		h[reused(name)] = []string{reused(value)}
	}
	d, err := newVerifier(t, s.scheme, secret).Verify(h, body)
	require.NoError(t, err)
	for _, buffer := range buffers {
		clear(buffer)
	}
	return d.Unsigned
}

func TestUnsignedFacts(t *testing.T) {
	extra := map[string]string{
		shopDomain: "a.example", "shopify-shop-domain": "b.example", "x-shopify-api-version": "2027-01", "SHOPIFY-ACTION": "a\xff\x00",
		"X-Shopify-Access-Token": "s", "Shopify-Hmac-Sha256": "s", "X-Shopify-Signature": "s", "Cookie": "s", "Authorization": "s",
		"X-GitHub-Hook-ID": "7", "X-Github-Hook-Token": "s", "Github-Hook-Other": "s", "X-Hub-Signature": "s",
	}
	assert.Equal(t, map[string]string{shopDomain: "a.example", "X-Shopify-Api-Version": "2027-01", "X-Shopify-Action": "a\ufffd\ufffd"},
		factsOf(t, senders["shopify"], extra))
	assert.Equal(t, map[string]string{"X-Github-Hook-Id": "7"}, factsOf(t, senders["github"], extra))
	assert.Nil(t, factsOf(t, senders["shopify"], nil))
}

func TestUnsignedFactsAreBoundedAndKeepTheShop(t *testing.T) {
	extra := map[string]string{
		"shopify-shop-domain": "a.example", "X-Shopify-A": strings.Repeat("v", 257), "X-Shopify-A" + strings.Repeat("a", 54): "v",
	}
	want := map[string]string{shopDomain: "a.example"}
	for i := range 500 {
		name := fmt.Sprintf("X-Shopify-B%053d", i)
		if extra[name] = strings.Repeat("v", 256); i < 22 {
			want[name] = extra[name]
		}
	}
	assert.Equal(t, want, factsOf(t, senders["shopify"], extra))
}

func TestShopifysHeadersWithoutTheirX(t *testing.T) {
	s := senders["shopify"]
	signed, body := sign(t, s.event(secret).WithID("a"))
	h := http.Header{"Shopify-Shop-Domain": {"a.example"}}
	for name, values := range signed {
		h[strings.TrimPrefix(name, "X-")] = values
	}
	d, err := newVerifier(t, s.scheme, secret).Verify(h, body)
	require.NoError(t, err)
	assert.Equal(t, "a paid", d.ID+" "+d.Type)
	assert.Equal(t, map[string]string{shopDomain: "a.example"}, d.Unsigned)
	assert.Contains(t, hooktest.Explain(s.scheme, []string{secret}, h, append(body, '\n')), "gained a final newline")
}
