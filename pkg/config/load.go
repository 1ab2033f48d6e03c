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
	text = variable.ReplaceAll(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")), []byte(mask+"${1}"+mask))
	file, err := parser.ParseBytes(text, 0)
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

	c := defaults()
	for _, node := range ast.Filter(ast.MappingValueType, bodies[0]) {
		if entry, ok := node.(*ast.MappingValueNode); ok {
			keepMeaning(entry)
		}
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

// keepMeaning rewrites the values that YAML would read as something else than was meant.
func keepMeaning(entry *ast.MappingValueNode) {
	switch value := entry.Value; value.Type() {
	case ast.NullType:
		if tableColumns.MatchString(entry.GetPath()) { // with every entry commented out, it must not mean all columns
			entry.Value = ast.Sequence(value.GetToken(), true)
		}
		if strings.HasSuffix(entry.GetPath(), ".visibility") && !strings.Contains(entry.GetPath(), ".where.") { // nor this that all may see all
			entry.Value = &ast.StringNode{BaseNode: &ast.BaseNode{}, Token: value.GetToken()}
		}
	case ast.IntegerType, ast.FloatType, ast.BoolType:
		if strings.Contains(entry.GetPath(), ".where.") { // 010 is not 8, and as text 1.10 is not 1.1
			entry.Value = ast.String(value.GetToken())
		}
	}
}

// mask, a character for private use, stands in for a variable's braces during parsing. YAML would refuse [${VAR}].
const mask = "\ue000"

var (
	variable     = regexp.MustCompile(`\$\{(\w+)\}`)
	masked       = regexp.MustCompile(mask + `\w+` + mask)
	tableColumns = regexp.MustCompile(`^\$\.tables\[\d+\]\.columns$`)
)

// expand works on parsed values, so that a password with YAML's punctuation stays one value.
func (c *Config) expand(node *ast.StringNode) error {
	var unset error
	node.Value = masked.ReplaceAllStringFunc(node.Value, func(reference string) string {
		name := strings.Trim(reference, mask)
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
