package json

import (
	"cmp"
	stdjson "encoding/json"
	"reflect"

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

	// legacyOptions also overlook what encoding/json overlooks in a struct's definition.
	legacyOptions = jsonv2.JoinOptions(numberOptions, jsonv1.ReportErrorsWithLegacySemantics(true))
)

// Unmarshal fills v from a whole JSON text.
func Unmarshal(text []byte, v any) error {
	options := surveyOf(reflect.TypeOf(v)).options()
	if options == nil {
		return Describe(stdjson.Unmarshal(text, v), v)
	}
	return Describe(jsonv2.Unmarshal(text, v, options), v)
}

// UnmarshalMember fills v from the top-level member called name, in one pass
// that also checks the syntax of the rest. A null member counts as not found.
func UnmarshalMember(object []byte, name string, v any) (found bool, err error) {
	options := surveyOf(reflect.TypeOf(v)).options()
	err = walk(object, cmp.Or(options, plainOptions), func(member []byte, dec *jsontext.Decoder) (bool, error) {
		if found || string(member) != name || dec.PeekKind() == 'n' {
			_, err := dec.ReadValue()
			return true, err
		}
		found = true
		if options != nil {
			return true, jsonv2.UnmarshalDecode(dec, v)
		}
		text, err := dec.ReadValue()
		if err != nil {
			return false, err
		}
		return true, stdjson.Unmarshal(text, v)
	})
	return found, Describe(err, v)
}
