package hookonce

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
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

// Decode fills v from the payload, as encoding/json would. The scheme says where
// the payload is. The error is an [ErrDecodeFailed].
func (d *Delivery) Decode(v any) error { return d.decode(v, nil) }

func (d *Delivery) decode(v any, other func([]byte, any) error) error {
	if err := d.unmarshal(v, other); err != nil {
		return decodeError(d, err)
	}
	return d.check(v)
}

// unmarshal uses our own decoder, unless it is given another.
func (d *Delivery) unmarshal(v any, other func([]byte, any) error) error {
	text, path := d.Body, cmp.Or(d.PayloadPath, "data")
	if d.PayloadField != "" {
		form, err := url.ParseQuery(string(d.Body))
		if err != nil {
			return errors.New("the body is not a well-formed form") // the cause would quote it
		}
		text = []byte(form.Get(d.PayloadField))
	}
	var found bool
	var err error
	switch whole := d.BodyIsPayload && d.PayloadPath == ""; {
	case whole && other == nil:
		return json.Unmarshal(text, v)
	case whole:
		return json.Describe(other(text, v), v)
	case other == nil:
		found, err = json.UnmarshalMember(text, path, v)
	default:
		found, err = json.UnmarshalMemberWith(other, text, path, v)
	}
	if err == nil && !found {
		return fmt.Errorf("the body has no %q", path)
	}
	return err
}

func decodeAs[T any](d *Delivery, other func([]byte, any) error) (Event[T], error) {
	data := new(T)
	if err := d.decode(data, other); err != nil {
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
