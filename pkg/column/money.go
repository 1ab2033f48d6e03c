package column

import "bytes"

// MoneyOID is PostgreSQL's type money.
const MoneyOID = 790

// FromMoney returns t as the type of a money column whose amounts have so many digits after the point.
func (t Type) FromMoney(digits int) Type {
	t.Money = 1
	for range digits {
		t.Money *= 10
	}
	return t
}

// amount turns money's text into a plain number. PostgreSQL stores a count of the smallest coin. Under every
// lc_monetary it prints all the digits of that count and no others, with a currency symbol, and with a
// minus or parentheses if it is negative. Text without a symbol is a plain number already.
func (t Type) amount(text []byte) []byte {
	if len(bytes.Trim(text, "0123456789.+-e")) == 0 {
		return text
	}
	var digits []byte
	for _, c := range text {
		if c >= '0' && c <= '9' {
			digits = append(digits, c)
		}
	}
	if digits == nil {
		return text
	}
	var fraction []byte
	for coins := t.Money; coins > 1; coins /= 10 {
		digits = append([]byte{'0'}, digits...)
		digits, fraction = digits[:len(digits)-1], append([]byte{digits[len(digits)-1]}, fraction...)
	}
	if bytes.ContainsAny(text, "-(\u2212") {
		digits = append([]byte{'-'}, digits...)
	}
	if fraction = bytes.TrimRight(fraction, "0"); len(fraction) > 0 {
		digits = append(append(digits, '.'), fraction...)
	}
	return digits
}
