package schemes

import (
	"net/http"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/hookonce/hookonce"
)

// Anyone who has captured a request can add headers, so what is kept has limits. They
// come to 8 KiB, which leaves half of [hookonce.Delivery.Unsigned] for Annotate.
const maxFacts, maxFactName, maxFactValue = 24, 64, 256

// facts copies the provider's other headers. Past the limits, they are left out.
func (b bodySigner) facts(r hookonce.Request) map[string]string {
	names := make([]string, 0, maxFacts)
	for spelled := range r.HeaderNames() {
		if b.optionalX && hasPrefixFold(spelled, withoutX(b.factPrefix)) {
			spelled = "X-" + spelled
		}
		if len(spelled) > maxFactName || !hasPrefixFold(spelled, b.factPrefix) {
			continue
		}
		if name := http.CanonicalHeaderKey(spelled); name != b.signature && name != b.id && name != b.eventType && !isCredential(name) {
			names = append(names, name)
		}
	}
	slices.Sort(names) // a map's order would keep other facts each time
	names = slices.Compact(names)
	if i := slices.Index(names, b.mainFact); i >= maxFacts {
		names[maxFacts-1] = names[i]
	}
	var facts map[string]string
	for _, name := range names[:min(len(names), maxFacts)] {
		if value := storable(b.header(r, name)); value != "" && len(value) <= maxFactValue {
			if facts == nil {
				facts = map[string]string{}
			}
			facts[strings.Clone(name)] = strings.Clone(value) // some servers reuse a header's memory
		}
	}
	return facts
}

func hasPrefixFold(text, prefix string) bool {
	return len(text) >= len(prefix) && strings.EqualFold(text[:len(prefix)], prefix)
}

func isCredential(name string) bool {
	name = strings.ToLower(name)
	return slices.ContainsFunc([]string{"signature", "hmac", "token", "secret", "password", "cookie", "authorization"},
		func(word string) bool { return strings.Contains(name, word) })
}

// storable replaces NUL and broken UTF-8, so that a value does not grow after it was measured.
func storable(value string) string {
	return strings.ToValidUTF8(strings.ReplaceAll(value, "\x00", string(utf8.RuneError)), string(utf8.RuneError))
}
