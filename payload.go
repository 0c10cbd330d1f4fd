package hookonce

import (
	"errors"
	"fmt"
	"reflect"

	"github.com/hookonce/hookonce/internal/json"
)

// Payload is optional for a type that events are decoded into. The types under
// event/ implement it, and so does a struct that embeds one.
//
// With or without it, a type may refuse a meaningless event, with a method that
// is called after decoding:
//
//	CheckPayload(eventType string) error
type Payload interface {
	// WebhookProvider names the only provider whose events may fill the type.
	WebhookProvider() string
}

type checkedPayload interface {
	CheckPayload(eventType string) error
}

var errNoData = errors.New(`the body has no "data"`)

// Decode fills v, as encoding/json would, from the payload: the body's "data",
// or for Lumeus the whole body. Its error is an [ErrDecodeFailed].
func (d *Delivery) Decode(v any) error {
	if err := d.unmarshal(v); err != nil {
		return decodeError(d, err)
	}
	return d.check(v)
}

func (d *Delivery) unmarshal(v any) error {
	if d.BodyIsPayload {
		return json.Unmarshal(d.Body, v)
	}
	found, err := json.UnmarshalMember(d.Body, "data", v)
	if err == nil && !found {
		return errNoData
	}
	return err
}

// decodeAs is Decode with a choice of decoder, where nil means ours.
func decodeAs[T any](d *Delivery, unmarshal func([]byte, any) error) (Event[T], error) {
	var data *T
	var err error
	switch {
	case unmarshal == nil:
		data = new(T)
		err = d.unmarshal(data)
	case d.BodyIsPayload:
		data = new(T)
		err = json.Describe(unmarshal(d.Body, data), data)
	default:
		// Cutting "data" out first would cost a pass of our decoder.
		var envelope struct {
			Data *T `json:"data"`
		}
		if err = json.Describe(unmarshal(d.Body, &envelope), &envelope); err == nil && envelope.Data == nil {
			err = errNoData
		}
		data = envelope.Data
	}
	if err != nil {
		return Event[T]{}, decodeError(d, err)
	}
	if err := d.check(data); err != nil {
		return Event[T]{}, err
	}
	return Event[T]{Delivery: d, Data: *data}, nil
}

// check applies the Payload methods of what the pointer v leads to.
func (d *Delivery) check(v any) error {
	if inner := reflect.ValueOf(v).Elem(); inner.Kind() == reflect.Pointer && !inner.IsNil() {
		return d.check(inner.Interface())
	}
	if p, ok := v.(Payload); ok {
		if err := d.checkProvider(p.WebhookProvider()); err != nil {
			return err
		}
	}
	if checked, ok := v.(checkedPayload); ok {
		if err := checked.CheckPayload(d.Type); err != nil {
			return decodeError(d, err)
		}
	}
	return nil
}

func (d *Delivery) checkProvider(want string) error {
	if want != "" && d.Provider != want {
		return decodeError(d, fmt.Errorf("the payload type is for provider %q, and the event is from %q", want, d.Provider))
	}
	return nil
}

// providerOf returns the provider that T names, or "".
func providerOf[T any]() string {
	t := reflect.TypeFor[T]()
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if p, ok := newWithEmbedded(t, map[reflect.Type]bool{}).Interface().(Payload); ok {
		return p.WebhookProvider()
	}
	return ""
}

// newWithEmbedded is reflect.New with embedded pointers set, so that promoted methods can be called.
func newWithEmbedded(t reflect.Type, seen map[reflect.Type]bool) reflect.Value {
	v := reflect.New(t)
	if t.Kind() != reflect.Struct || seen[t] {
		return v
	}
	seen[t] = true
	for field, value := range v.Elem().Fields() {
		switch {
		case !field.Anonymous || !value.CanSet():
		case value.Kind() == reflect.Pointer:
			value.Set(newWithEmbedded(field.Type.Elem(), seen))
		default:
			value.Set(newWithEmbedded(field.Type, seen).Elem())
		}
	}
	return v
}

func decodeError(d *Delivery, cause error) error {
	return fmt.Errorf("%w: %.200q: %w", ErrDecodeFailed, d.Type, cause)
}
