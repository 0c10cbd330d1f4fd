// Package json is the only importer of the JSON library. It reads as
// encoding/json does, and its errors quote no value from the input.
package json

import (
	"bytes"
	"errors"
	"slices"
	"sync"
	"unicode/utf8"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

var (
	errNotObject    = errors.New("not a JSON object")
	errTrailingText = errors.New("text after the end of the JSON object")
)

// Value is one JSON value as the input spells it, or nil for an absent one.
type Value []byte

// IsNumber reports whether v is a JSON number.
func (v Value) IsNumber() bool { return jsontext.Value(v).Kind() == '0' }

// Text returns the content of a JSON string, and nil for any other value.
// Broken UTF-8 becomes U+FFFD. The result may share memory with v.
func (v Value) Text() []byte {
	if len(v) < 2 || v[0] != '"' {
		return nil
	}
	if text := v[1 : len(v)-1]; bytes.IndexByte(text, '\\') < 0 && utf8.Valid(text) {
		return text
	}
	text, _ := jsontext.AppendUnquote(nil, v) // the syntax is checked: the error can only be about UTF-8
	return text
}

// Peek sets values[i] to the top-level member called names[i]. It stops reading
// once it has them all. The values are slices of object.
func Peek(object []byte, names []string, values []Value) error {
	missing := len(names)
	err := walk(object, plainOptions, func(name []byte, dec *jsontext.Decoder) (bool, error) {
		i := slices.IndexFunc(names, func(wanted string) bool { return wanted == string(name) })
		value, err := dec.ReadValue()
		if err == nil && i >= 0 && values[i] == nil {
			end := int(dec.InputOffset())
			values[i] = object[end-len(value) : end]
			missing--
		}
		return missing > 0, err
	})
	return describe(err, nil)
}

// Replace returns a copy of object in which the top-level member called name
// has another value, and every other byte is as it was.
func Replace(object []byte, name string, value Value) (replaced []byte, found bool) {
	var old [1]Value
	if err := Peek(object, []string{name}, old[:]); err != nil || old[0] == nil {
		return nil, false
	}
	start := cap(object) - cap(old[0])
	return slices.Concat(object[:start], value, object[start+len(old[0]):]), true
}

type reader struct {
	input   bytes.Buffer // the one io.Reader that the decoder reads without a copy
	decoder jsontext.Decoder
}

var readers = sync.Pool{New: func() any { return new(reader) }}

// walk calls visit for each top-level member until it returns false.
// visit must read the member's value.
func walk(object []byte, options jsonv2.Options, visit func(name []byte, dec *jsontext.Decoder) (more bool, err error)) error {
	r := readers.Get().(*reader)
	r.input = *bytes.NewBuffer(object)
	r.decoder.Reset(&r.input, options)
	err := r.members(visit)
	// Not deferred: a decoder that a user's UnmarshalJSON has panicked in is unfit for reuse.
	r.input = bytes.Buffer{}
	r.decoder.Reset(&r.input)
	readers.Put(r)
	return err
}

func (r *reader) members(visit func(name []byte, dec *jsontext.Decoder) (bool, error)) error {
	dec := &r.decoder
	if open, err := dec.ReadToken(); err != nil || open.Kind() != '{' {
		return errNotObject
	}
	for dec.PeekKind() != '}' {
		name, err := dec.ReadValue()
		if err != nil {
			return err
		}
		if more, err := visit(Value(name).Text(), dec); err != nil || !more {
			return err
		}
	}
	if _, err := dec.ReadToken(); err != nil {
		return err
	}
	if len(bytes.TrimLeft(dec.UnreadBuffer(), " \t\r\n")) > 0 {
		return errTrailingText
	}
	return nil
}
