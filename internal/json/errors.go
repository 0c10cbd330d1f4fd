package json

import (
	stdjson "encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"
)

// describedError replaces the text of an error that may quote the input.
type describedError struct {
	text  string
	cause error
}

func (e *describedError) Error() string { return e.text }
func (e *describedError) Unwrap() error { return e.cause }

// Describe says where decoding into target failed without saying what stood there:
// errors reach logs, and payloads hold personal data.
func Describe(err error, target any) error {
	if err == nil || errors.Is(err, errNotObject) || errors.Is(err, errTrailingText) {
		return err
	}
	return &describedError{text: summary(err, surveyOf(reflect.TypeOf(target)).hasKeys), cause: err}
}

func summary(err error, hasKeys bool) string {
	const syntax = "invalid JSON at byte %d"
	mismatch := func(path string, offset int64, t reflect.Type) string {
		if hasKeys { // the path may hold keys from the payload
			return fmt.Sprintf("the value near byte %d does not fit Go type %v", offset, t)
		}
		return fmt.Sprintf("the value at %q does not fit Go type %v", path, t)
	}
	if e, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return fmt.Sprintf(syntax, e.ByteOffset)
	}
	if e, ok := errors.AsType[*jsonv1.SyntaxError](err); ok {
		return fmt.Sprintf(syntax, e.Offset)
	}
	if e, ok := errors.AsType[*jsonv2.SemanticError](err); ok {
		return mismatch(string(e.JSONPointer), e.ByteOffset, e.GoType)
	}
	if e, ok := errors.AsType[*jsonv1.UnmarshalTypeError](err); ok {
		return mismatch("/"+strings.ReplaceAll(e.Field, ".", "/"), e.Offset, e.Type)
	}
	if e, ok := errors.AsType[*stdjson.SyntaxError](err); ok {
		return fmt.Sprintf(syntax, e.Offset)
	}
	if e, ok := errors.AsType[*stdjson.UnmarshalTypeError](err); ok {
		return mismatch("/"+strings.ReplaceAll(e.Field, ".", "/"), e.Offset, e.Type)
	}
	return fmt.Sprintf("a value was refused with a %T", err)
}
