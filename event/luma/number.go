package luma

import (
	"encoding/json"
	"errors"
	"math/big"
	"strconv"
)

// Number is an amount or a count, exactly as Luma spelled it: none is promised to
// be an integer. It is empty if the field was null or absent, which is not zero.
type Number string

// Int64 returns n if it is a whole number that fits.
func (n Number) Int64() (value int64, ok bool) {
	if value, err := strconv.ParseInt(string(n), 10, 64); err == nil {
		return value, true
	}
	if r, ok := n.Rat(); ok && r.IsInt() && r.Num().IsInt64() {
		return r.Num().Int64(), true
	}
	return 0, false
}

// Rat returns the exact value of n, or false if n is empty.
func (n Number) Rat() (value *big.Rat, ok bool) { return new(big.Rat).SetString(string(n)) }

// MarshalJSON writes a JSON number, or null if n is empty.
func (n Number) MarshalJSON() ([]byte, error) {
	if n == "" {
		return []byte("null"), nil
	}
	return json.Marshal(json.Number(n))
}

// UnmarshalJSON reads a JSON number or null.
func (n *Number) UnmarshalJSON(text []byte) error {
	switch {
	case string(text) == "null":
	case len(text) > 0 && (text[0] == '-' || '0' <= text[0] && text[0] <= '9'):
		*n = Number(text)
	default:
		return errors.New("luma: not a JSON number")
	}
	return nil
}
