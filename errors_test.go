package hookonce_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/hookonce/hookonce"
)

// lookalikeError matches an error without wrapping it.
type lookalikeError struct{ like error }

func (lookalikeError) Error() string { return "lookalike" }

func (e lookalikeError) Is(target error) bool { return target == e.like }

func TestAnErrorThatMatchesNoHandlerByItsIsMethod(t *testing.T) {
	h := hookonce.HandlerFunc(func(context.Context, *hookonce.Delivery) error { return lookalikeError{hookonce.ErrNoHandler} })
	requireAnswer(t, serve(newRig(t, hookonce.Lumeo{}).Handle(h), lumeoProvider.event().Request("/")), 500, "no_handler")
	assert.Equal(t, 204, deliver(newRig(t, hookonce.Luma{}).Handle(h), lumaProvider.event()))
}
