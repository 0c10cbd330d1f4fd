package header

import "net/http"

// The header that carries each provider's signature.
const (
	LumeoSignature  = "X-Lumeo-Signature"
	LumaSignature   = "Webhook-Signature"
	LumeusSignature = "X-Webhook-Signature"
)

// ProviderSignature returns the name of a built-in provider's signature header, or "".
func ProviderSignature(provider string) string {
	switch provider {
	case "lumeo":
		return LumeoSignature
	case "luma":
		return LumaSignature
	case "lumeus":
		return LumeusSignature
	}
	return ""
}

// AnySignature returns a built-in provider whose signature header is in h, or "".
func AnySignature(h http.Header) (provider, name string) {
	for _, provider := range [...]string{"lumeo", "luma", "lumeus"} {
		if name := ProviderSignature(provider); Get(h, name) != "" {
			return provider, name
		}
	}
	return "", ""
}
