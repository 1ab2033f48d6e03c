package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/parser"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxFileBytes = 1 << 20

// Load reads and checks a configuration file.
func Load(path string) (*Config, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, Invalid(fmt.Errorf("%w; name the configuration with -c, or write one with `treeline init`", err))
	}
	defer func() { _ = file.Close() }()
	text, err := io.ReadAll(transform.NewReader(io.LimitReader(file, maxFileBytes+1), unicode.BOMOverride(transform.Nop)))
	if err != nil {
		return nil, Invalid(err)
	}
	c, err := Parse(text)
	if err != nil {
		return nil, Invalid(fmt.Errorf("%s: %w", path, err))
	}
	return c, nil
}

// Parse checks a configuration's text, with ${VAR} in values taken from the environment.
func Parse(text []byte) (*Config, error) {
	if len(text) > maxFileBytes {
		return nil, errors.New("the file is larger than 1 MiB, which no configuration is; check the path")
	}
	file, err := parser.ParseBytes(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")), 0)
	if err != nil {
		return nil, located(err)
	}
	var bodies []ast.Node
	for _, doc := range file.Docs {
		if doc.Body != nil {
			bodies = append(bodies, doc.Body)
		}
	}
	if len(bodies) != 1 {
		return nil, fmt.Errorf("the file holds %d YAML documents; write exactly one", len(bodies))
	}

	c := &Config{
		Name:        "treeline",
		Kafka:       Kafka{Partitions: 3, ReplicationFactor: -1},
		HTTP:        HTTP{Listen: "127.0.0.1:8080"},
		StateDir:    "state",
		MaxRowBytes: 16 << 20,
		unset:       map[System]error{},
	}
	for _, node := range ast.Filter(ast.StringType, bodies[0]) {
		if s, ok := node.(*ast.StringNode); ok {
			if err := c.expand(s); err != nil {
				return nil, err
			}
		}
	}
	if err := yaml.NodeToValue(bodies[0], c, yaml.Strict()); err != nil {
		return nil, located(err)
	}
	return c, c.resolve()
}

var variable = regexp.MustCompile(`\$\{\w+\}`)

// expand works on parsed values, so that a password with YAML's punctuation stays one value.
func (c *Config) expand(node *ast.StringNode) error {
	var unset error
	node.Value = variable.ReplaceAllStringFunc(node.Value, func(reference string) string {
		name := reference[2 : len(reference)-1]
		value, ok := os.LookupEnv(name)
		if !ok {
			unset = fmt.Errorf("line %d: the environment variable %s is not set; set it, or write the value", node.Token.Position.Line, name)
		}
		return value
	})
	for _, system := range []System{PostgresSystem, ClickHouseSystem} {
		if unset != nil && strings.HasPrefix(node.GetPath(), "$."+string(system)+".") {
			c.unset[system] = unset
			return nil
		}
	}
	return unset
}

// Need checks that the given systems have addresses. A service needs none for systems that it does not talk to.
func (c *Config) Need(systems ...System) error {
	for _, system := range systems {
		switch {
		case c.unset[system] != nil:
			return Invalid(fmt.Errorf("%s.url, %w", system, c.unset[system]))
		case system == PostgresSystem && c.Postgres.URL == "", system == ClickHouseSystem && c.ClickHouse.URL == "":
			return Invalid(fmt.Errorf("%s.url is missing from the configuration; add it", system))
		case system == KafkaSystem && len(c.Kafka.Brokers) == 0:
			return Invalid(errors.New("kafka.brokers is missing from the configuration; add it"))
		}
	}
	return nil
}

// located gives the line, and leaves out the library's excerpt of the file, which may show a password.
func located(err error) error {
	var at yaml.Error
	if errors.As(err, &at) && at.GetToken() != nil {
		return fmt.Errorf("line %d: %s; docs/configuration.md lists the keys and their values", at.GetToken().Position.Line, at.GetMessage())
	}
	return err
}
