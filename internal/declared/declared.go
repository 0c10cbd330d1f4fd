// Package declared tells a type's own optional methods from those that it has by embedding.
package declared

import "reflect"

// As returns v as the interface T, unless an embedded field of v is a T too. Such a
// type may override a method that a call of T's own would bypass.
func As[T any](v any) (T, bool) {
	found, ok := v.(T)
	if !ok {
		return found, false
	}
	t, want := reflect.TypeOf(v), reflect.TypeFor[T]()
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	for i := 0; t.Kind() == reflect.Struct && i < t.NumField(); i++ {
		if f := t.Field(i); f.Anonymous && (f.Type.Implements(want) || reflect.PointerTo(f.Type).Implements(want)) {
			return *new(T), false
		}
	}
	return found, true
}
