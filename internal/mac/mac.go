// Package mac computes and compares HMAC-SHA256.
package mac

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"hash"
	"sync"
)

// Sum is an HMAC-SHA256 value.
type Sum [sha256.Size]byte

// ParseHex reads 64 hex digits in either case.
func ParseHex(text string) (sum Sum, ok bool) {
	var digits [2 * sha256.Size]byte
	if len(text) != len(digits) {
		return Sum{}, false
	}
	copy(digits[:], text)
	_, err := hex.Decode(sum[:], digits[:])
	return sum, err == nil
}

// Hex spells s in lower-case hex.
func (s Sum) Hex() string { return hex.EncodeToString(s[:]) }

// In reports whether s is among candidates. Each comparison takes constant time.
func (s Sum) In(candidates []Sum) bool {
	for i := range candidates {
		if hmac.Equal(s[:], candidates[i][:]) {
			return true
		}
	}
	return false
}

// Key signs messages. It is safe for concurrent use.
type Key struct {
	// Reusing a keyed hash saves two SHA-256 blocks and every allocation.
	hashers sync.Pool
}

type hasher struct {
	hash.Hash
	scratch []byte
}

// NewKey keeps secret inside a closure, where fmt and reflection cannot reach it.
func NewKey(secret []byte) *Key {
	return KeyFrom(func() hash.Hash { return hmac.New(sha256.New, secret) })
}

// KeyFrom is NewKey with the keyed hash given, so that a test can count its work.
func KeyFrom(newHash func() hash.Hash) *Key {
	k := new(Key)
	k.hashers.New = func() any { return &hasher{Hash: newHash()} }
	return k
}

// Sum returns the MAC of prefix followed by message.
func (k *Key) Sum(prefix string, message []byte) Sum {
	h := k.hashers.Get().(*hasher)
	defer k.hashers.Put(h)
	h.Reset()
	h.scratch = append(h.scratch[:0], prefix...)
	h.Write(h.scratch)
	h.Write(message)
	h.scratch = h.Sum(h.scratch[:0])
	return Sum(h.scratch)
}
