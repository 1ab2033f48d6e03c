package column

import (
	"bytes"
	"encoding/binary"
	"math/big"
	"math/bits"

	"treeline/pkg/avro"
)

// appendDecimal writes the unscaled value in big-endian two's complement. It never rounds.
func (t Type) appendDecimal(dst, text []byte) ([]byte, Fit) {
	text, negative := bytes.CutPrefix(text, []byte("-"))
	if len(text) == 0 || string(text) == "." {
		return dst, Unfit
	}
	whole, fraction, _ := bytes.Cut(text, []byte("."))
	whole, fraction = bytes.TrimLeft(whole, "0"), bytes.TrimRight(fraction, "0")
	if len(whole) > t.Precision-t.Scale || len(fraction) > t.Scale {
		return dst, Unfit
	}

	var limbs [4]uint64 // 256 bits, the least significant first
	for i := range len(whole) + t.Scale {
		var digit byte
		if i < len(whole) {
			digit = whole[i] - '0'
		} else if i-len(whole) < len(fraction) {
			digit = fraction[i-len(whole)] - '0'
		}
		if digit > 9 {
			return dst, Unfit // NaN or Infinity
		}
		carry := uint64(digit)
		for j := range limbs {
			high, low := bits.Mul64(limbs[j], 10)
			limbs[j], carry = bits.Add64(low, carry, 0)
			carry += high
		}
	}

	var buffer [32]byte
	var borrow uint64
	for j, limb := range limbs {
		if negative {
			limb, borrow = bits.Sub64(0, limb, borrow)
		}
		binary.BigEndian.PutUint64(buffer[24-8*j:], limb)
	}
	return avro.AppendBytes(dst, shortest(buffer[:])), Exact
}

// shortest drops the bytes that only extend a big-endian two's complement number's sign.
func shortest(b []byte) []byte {
	for len(b) > 1 && b[0] == signByte(b[1:]) {
		b = b[1:]
	}
	return b
}

// signByte returns the byte that extends a big-endian two's complement number to the left.
func signByte(b []byte) byte {
	if len(b) > 0 && b[0] >= 0x80 {
		return 0xff
	}
	return 0
}

func unscaled(b []byte) *big.Int {
	n := new(big.Int).SetBytes(b)
	if signByte(b) != 0 {
		n.Sub(n, new(big.Int).Lsh(big.NewInt(1), uint(8*len(b))))
	}
	return n
}

func decimalText(b []byte, scale int) string {
	unit := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(scale)), nil)
	return new(big.Rat).SetFrac(unscaled(b), unit).FloatString(scale)
}

// Unscaled returns an integer's value, or a decimal's without its point.
func (t Type) Unscaled(f Field) *big.Int {
	if t.Kind == Decimal {
		return unscaled(f.Bytes())
	}
	return big.NewInt(f.Long())
}

// AppendUnscaled is the inverse of Unscaled, for a decimal of up to 76 digits.
func AppendUnscaled(dst []byte, n *big.Int) []byte {
	var buffer [32]byte
	if n.Sign() < 0 {
		n = new(big.Int).Add(n, new(big.Int).Lsh(big.NewInt(1), 8*uint(len(buffer))))
	}
	return avro.AppendBytes(append(dst, avro.Present), shortest(n.FillBytes(buffer[:])))
}
