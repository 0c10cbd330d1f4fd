package json_test

import (
	"bytes"
	stdjson "encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hookonce/hookonce/internal/json"
)

func FuzzAgreesWithEncodingJSON(f *testing.F) {
	for _, text := range []string{`{"a":"x"}`, ` { "b" : {"a":1} , "\u0061" : "\ud800\n" } `, `{"a":"x",}`, `{"a":null}`, `{"a":1,"a":2}`, `[]`, `{"a":1}{}`, `{"a"`} {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		var want map[string]stdjson.RawMessage
		valid := stdjson.Unmarshal(text, &want) == nil && want != nil
		_, err := json.UnmarshalMember(text, "a", new(stdjson.RawMessage))
		require.Equal(t, valid, err == nil, err)

		var got json.Value
		err = json.Peek(text, json.Want("a", &got))
		if !valid {
			return // Peek may stop before the fault
		}
		require.NoError(t, err)
		first := firstMember(t, text, "a")
		require.Equal(t, string(first), string(got))
		var wantText string
		_ = stdjson.Unmarshal(first, &wantText) // any other value has no text
		require.Equal(t, wantText, string(got.Text()))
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

func firstMember(t *testing.T, object []byte, name string) stdjson.RawMessage {
	dec := stdjson.NewDecoder(bytes.NewReader(object))
	_, err := dec.Token()
	require.NoError(t, err)
	for dec.More() {
		member, err := dec.Token()
		require.NoError(t, err)
		var value stdjson.RawMessage
		require.NoError(t, dec.Decode(&value))
		if member == name {
			return value
		}
	}
	return nil
}
