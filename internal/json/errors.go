package json

import (
	"errors"
	"fmt"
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

// describe says where decoding failed without saying what stood there:
// errors reach logs, and payloads hold personal data.
func describe(err error) error {
	if err == nil || errors.Is(err, errNotObject) || errors.Is(err, errTrailingText) {
		return err
	}
	return &describedError{text: summary(err), cause: err}
}

func summary(err error) string {
	const syntax, mismatch = "invalid JSON at byte %d", "the value at %q does not fit Go type %v"
	if e, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return fmt.Sprintf(syntax, e.ByteOffset)
	}
	if e, ok := errors.AsType[*jsonv1.SyntaxError](err); ok {
		return fmt.Sprintf(syntax, e.Offset)
	}
	if e, ok := errors.AsType[*jsonv2.SemanticError](err); ok {
		return fmt.Sprintf(mismatch, e.JSONPointer, e.GoType)
	}
	if e, ok := errors.AsType[*jsonv1.UnmarshalTypeError](err); ok {
		return fmt.Sprintf(mismatch, "/"+strings.ReplaceAll(e.Field, ".", "/"), e.Type)
	}
	return fmt.Sprintf("a value was refused with a %T", err)
}
