package schemes

import (
	"errors"
	"math/big"
	"slices"
)

// checkOrder refuses the public keys of small order, such as a placeholder of zeros.
// Anyone can make a signature that crypto/ed25519 accepts for one of them.
//
// A key holds the y of a point. These points have y = 0, y² = 1, or 121665y⁴ = 121666(2y² - 1).
func checkOrder(key []byte) error {
	bigEndian := slices.Clone(key)
	slices.Reverse(bigEndian)
	bigEndian[0] &= 0x7f // the sign of x
	prime := new(big.Int).Sub(new(big.Int).Lsh(big.NewInt(1), 255), big.NewInt(19))
	y := new(big.Int).SetBytes(bigEndian)
	square := new(big.Int).Exp(y, big.NewInt(2), prime)
	rest := new(big.Int).Mul(square, big.NewInt(121665))
	rest.Sub(rest, big.NewInt(2*121666)).Mul(rest, square).Add(rest, big.NewInt(121666)).Mod(rest, prime)
	if square.BitLen() <= 1 || rest.Sign() == 0 {
		return errors.New("it is a weak Ed25519 key, which anyone could sign for: give the provider's own key")
	}
	return nil
}
