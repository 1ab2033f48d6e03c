package config

// SASL is a login to Kafka.
type SASL struct {
	Mechanism string `yaml:"mechanism"`
	User      string `yaml:"user"`
	Password  string `yaml:"password"`
}

func (c *Config) checkSecurity(f *faults) {
	for i, token := range c.HTTP.Tokens {
		f.unless(token != "", "entry %d of http.tokens is empty; give it a long random value", i+1)
	}
}
