// Package seam is how the SQL stores and the inbox work together without adding to the API that users see.
package seam

// A Port is embedded in a type to offer a T to the other packages.
type Port[T any] struct{ offer T }

// Offer returns the port to embed.
func Offer[T any](offer T) Port[T] { return Port[T]{offer} }

func (p *Port[T]) self() *Port[T] { return p }

// Find returns what v offers.
func Find[T any](v any) (offer T, ok bool) {
	if p, ok := v.(interface{ self() *Port[T] }); ok {
		return p.self().offer, true
	}
	return offer, false
}
