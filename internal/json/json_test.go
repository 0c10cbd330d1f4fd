package json_test

import (
	stdjson "encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hookonce/hookonce/internal/json"
)

func FuzzAgreesWithEncodingJSON(f *testing.F) {
	for _, text := range []string{`{"a":"x"}`, ` { "b" : {"a":1} , "\u0061" : "\ud800\n" } `, `{"a":"x",}`, `{"a":null}`, `[]`, `{"a":1}{}`, `{"a"`} {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		var want map[string]stdjson.RawMessage
		valid := stdjson.Unmarshal(text, &want) == nil && want != nil
		_, err := json.UnmarshalMember(text, "a", new(stdjson.RawMessage))
		require.Equal(t, valid, err == nil, err)

		var got [1]json.Value
		err = json.Peek(text, []string{"a"}, got[:])
		if !valid {
			return // Peek may stop before the fault
		}
		require.NoError(t, err)
		require.Equal(t, want["a"] != nil, got[0] != nil)
		var wantText string
		if stdjson.Unmarshal(got[0], &wantText) == nil {
			require.Equal(t, wantText, string(got[0].Text()))
		}
	})
}

func TestAnErrorNamesAFieldButNoMapKey(t *testing.T) {
	require.EqualError(t, json.Unmarshal([]byte(`{"N":"x"}`), new(struct{ N int })), `the value at "/N" does not fit Go type int`)
	_, err := json.UnmarshalMember([]byte(`{"a":{"ada@example.com":"x"}}`), "a", new(map[string]int))
	require.EqualError(t, err, "the value near byte 24 does not fit Go type int")
}

type panicky struct{}

func (*panicky) UnmarshalJSON([]byte) error { panic("boom") }

func TestAPanicInAUsersTypeSpoilsNoLaterCall(t *testing.T) {
	require.PanicsWithValue(t, "boom", func() { _, _ = json.UnmarshalMember([]byte(`{"a":1}`), "a", new(panicky)) })
	var n int
	_, err := json.UnmarshalMember([]byte(`{"a":1}`), "a", &n)
	require.NoError(t, err)
	require.Equal(t, 1, n)
}
