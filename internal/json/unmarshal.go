package json

import (
	stdjson "encoding/json"
	"reflect"
	"strings"
	"sync"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"
)

// Each set of options fills a value as encoding/json does, and allows the broken
// UTF-8 of a cut emoji.
var (
	// plainOptions leave out the legacy error semantics, which read the input twice.
	plainOptions = jsonv2.JoinOptions(jsonv1.DefaultOptionsV1(), jsonv1.ReportErrorsWithLegacySemantics(false))

	// numberOptions add json.Number, at the price of a look-up for each field.
	numberOptions = jsonv2.JoinOptions(plainOptions, jsonv2.WithUnmarshalers(jsonv2.UnmarshalFromFunc(
		func(dec *jsontext.Decoder, n *stdjson.Number) error {
			// Through an interface, or vet on Go 1.27 takes the method for one that 1.26 lacks.
			var number interface{ UnmarshalJSONFrom(*jsontext.Decoder) error } = (*jsonv1.Number)(n)
			return number.UnmarshalJSONFrom(dec)
		})))

	// legacyOptions also ignore a ",string" tag on a field that it does not apply to.
	legacyOptions = jsonv2.JoinOptions(numberOptions, jsonv1.ReportErrorsWithLegacySemantics(true))
)

// Unmarshal fills v from a whole JSON text.
func Unmarshal(text []byte, v any) error {
	return describe(jsonv2.Unmarshal(text, v, optionsFor(reflect.TypeOf(v))), v)
}

// UnmarshalMember fills v from the top-level member called name, in one pass
// that also checks the syntax of the rest. A null member counts as not found.
func UnmarshalMember(object []byte, name string, v any) (found bool, err error) {
	err = walk(object, optionsFor(reflect.TypeOf(v)), func(member []byte, dec *jsontext.Decoder) (bool, error) {
		if found || string(member) != name || dec.PeekKind() == 'n' {
			_, err := dec.ReadValue()
			return true, err
		}
		found = true
		return true, jsonv2.UnmarshalDecode(dec, v)
	})
	return found, describe(err, v)
}

var optionsByType sync.Map // reflect.Type to jsonv2.Options

// optionsFor returns the cheapest options that are right for t.
func optionsFor(t reflect.Type) jsonv2.Options {
	if options, ok := optionsByType.Load(t); ok {
		return options.(jsonv2.Options)
	}
	s := surveyOf(t)
	options := plainOptions
	switch {
	case s.hasStringTag:
		options = legacyOptions
	case s.types[reflect.TypeFor[stdjson.Number]()]:
		options = numberOptions
	}
	optionsByType.Store(t, options)
	return options
}

// survey collects what a type is made of.
type survey struct {
	types        map[reflect.Type]bool
	hasStringTag bool
	hasMap       bool
}

func surveyOf(t reflect.Type) survey {
	s := survey{types: map[reflect.Type]bool{}}
	s.visit(t)
	return s
}

func (s *survey) visit(t reflect.Type) {
	if t == nil || s.types[t] {
		return
	}
	s.types[t] = true
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		s.hasMap = s.hasMap || t.Kind() == reflect.Map
		s.visit(t.Elem())
	case reflect.Struct:
		for field := range t.Fields() {
			s.hasStringTag = s.hasStringTag || strings.Contains(field.Tag.Get("json"), ",string")
			s.visit(field.Type)
		}
	}
}
