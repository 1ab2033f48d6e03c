package main

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"os"
	"strings"

	"treeline/admin"
	"treeline/pkg/config"
)

type initFlags struct {
	Postgres string `placeholder:"URL" help:"The database to read. The default is that of the configuration, if there is one, or else $$POSTGRES_URL."`
	Preset   string `enum:",gitlab" default:"" placeholder:"gitlab" help:"Print a preset instead."`
	Name     string `placeholder:"NAME" help:"The pipeline's name (treeline)."`
}

func (f initFlags) execute(ctx context.Context, path string) error {
	// The file may be the one that the shell is about to fill, so it need not be valid.
	known, err := config.Load(path)
	if err != nil {
		known = &config.Config{}
	}
	source := cmp.Or(f.Postgres, known.Postgres.URL, os.Getenv("POSTGRES_URL"))
	starter := admin.Starter{
		Name:       cmp.Or(f.Name, known.Name, "treeline"),
		Postgres:   setting("POSTGRES_URL", source, "${POSTGRES_URL}"),
		Brokers:    setting("KAFKA_BROKERS", strings.Join(known.Kafka.Brokers, ","), "127.0.0.1:9092"),
		ClickHouse: setting("CLICKHOUSE_URL", known.ClickHouse.URL, "clickhouse://default@127.0.0.1:9000/treeline"),
	}
	switch {
	case f.Preset != "":
		return starter.GitLab(os.Stdout)
	case source == "":
		return config.Invalid(errors.New("init needs a database to read; set POSTGRES_URL or pass --postgres, or pass --preset gitlab"))
	}
	return starter.FromDatabase(ctx, source, os.Stdout)
}

// setting refers to the variable if that holds the value, or if the value has a password, which does not belong in a file.
func setting(variable, value, fallback string) string {
	env, set := os.LookupEnv(variable)
	secret := strings.Contains(value, "password=")
	if u, err := url.Parse(value); err == nil && !secret {
		_, secret = u.User.Password()
	}
	if secret || set && (value == "" || value == env) {
		return "${" + variable + "}"
	}
	return cmp.Or(value, fallback)
}
