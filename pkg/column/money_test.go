package column

import "testing"

func TestMoney(t *testing.T) {
	for _, c := range []struct {
		override   string
		digits     int
		text, want string
	}{
		{"Decimal(19, 2)", 2, "$1,234.56", "1234.56"},
		{"Decimal(19, 2)", 2, "-$92,233,720,368,547,758.08", "-92233720368547758.08"},
		{"Decimal(19, 2)", 2, "-1.234,56 €", "-1234.56"},
		{"Decimal(19, 2)", 2, "(HK$0.05)", "-0.05"},
		{"Decimal(19, 2)", 2, "kr. 1\u202f234,50-", "-1234.50"},
		{"Decimal(19, 2)", 2, "￥5", "0.05"}, // lc_monetary has changed since
		{"Decimal(19, 2)", 0, "￥1,234", "1234.00"},
		{"Decimal(19, 3)", 3, "د.ك. 1,234.567", "1234.567"},
		{"Decimal(19, 2)", 3, "د.ك. 1,234.567", "NULL"},
		{"Decimal(19, 2)", 2, "12.5", "12.50"},
		{"Decimal(19, 2)", 2, "$", "NULL"},
		{"Float64", 2, "$1,234.56", "1234.56"},
		{"Int64", 2, "$1,200.00", "1200"},
		{"Int64", 2, "$1,200.01", "NULL"},
	} {
		override, err := ParseType(c.override)
		if err != nil {
			t.Fatal(err)
		}
		got := "NULL"
		if f, fit := override.FromMoney(c.digits).Append(nil, []byte(c.text)); fit == Exact {
			got = string(override.AppendText(nil, f))
		}
		if got != c.want {
			t.Errorf("%s with %d digits, as %s: got %s, want %s", c.text, c.digits, c.override, got, c.want)
		}
	}
}
