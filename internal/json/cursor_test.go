package json_test

import (
	"cmp"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/stretchr/testify/require"

	"github.com/hookonce/hookonce/internal/json"
)

func FuzzCursor(f *testing.F) {
	for _, text := range []string{
		``, `{`, `{"a`, `{"a\`, `{"a":`, `{"a":"`, `{"a":"\`, `{"a":"\u12"}`, `{"x":[{"`, `[{"a":1}]`, `"a"`, `{}`,
		`{"c":3,"b":{"a":2},"a":1}`, `{"c":3,"b":{"a":2}}`, `{"b":{"a":2},"c":3}`, `{"a":"","b":{"a":null},"c":-1.50e+3}`,
		`{"a":true,"b":[{"a":1}],"c":{"a":1}}`, `{"b.a":1,"":2,"ab":3}`, `{"b":{},"a":12345678901234567890}`,
		" {\n\t\"x\" : [ 1 , \"]}\" , { \"a\" : 2 } ] ,\r\n \"a\" : 7 } ", `{"x":"\\","y":"\",\"a\":1","\u0061":"é\n\ud83d\ude00\\"}`,
	} {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		first, entered := json.Cursor(text).First("a", "b.a", "c"), json.Cursor(text).Enter("b").First("a")
		if !jsontext.Value(text).IsValid() {
			return // it is enough that they returned
		}
		at := func(path string) string { return string(json.At(text, path).TextOrNumber()) }
		require.Equal(t, cmp.Or(at("a"), at("b.a"), at("c")), first)
		require.Equal(t, at("b.a"), entered)
	})
}
