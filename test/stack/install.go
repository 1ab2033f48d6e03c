package stack

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"

	"golang.org/x/sync/errgroup"
)

const (
	chdbVersion       = "26.7.3-stable.1"
	kafkaVersion      = "4.4.0"
	slf4jVersion      = "2.0.20"
	mavenCopyPlugin   = "org.apache.maven.plugins:maven-dependency-plugin:3.11.0"
	chdbEntry         = "libchdb-" + chdbVersion + "-" + runtime.GOARCH + ".so"
	kafkaEntry        = "kafka-" + kafkaVersion
	postgresEntry     = "postgresql-18"
	kafkaDependencies = `<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>treeline</groupId><artifactId>local-kafka</artifactId><version>0</version>
  <dependencies>
    <dependency><groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>` + kafkaVersion + `</version></dependency>
    <dependency><groupId>org.slf4j</groupId><artifactId>slf4j-api</artifactId><version>` + slf4jVersion + `</version></dependency>
    <dependency><groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>` + slf4jVersion + `</version></dependency>
  </dependencies>
</project>
`
)

// chdbPackages names the npm package that holds ClickHouse for each platform.
var chdbPackages = map[string]string{
	"linux/amd64":  "@chdb/lib-linux-x64-gnu",
	"linux/arm64":  "@chdb/lib-linux-arm64-gnu",
	"darwin/amd64": "@chdb/lib-darwin-x64",
	"darwin/arm64": "@chdb/lib-darwin-arm64",
}

// installation says where the servers' programs are.
type installation struct{ postgresBin, chdbLibrary, kafkaJars string }

// install fetches whatever the servers need and this machine lacks.
func install(ctx context.Context, embedded bool) (installation, error) {
	c, err := openCache()
	if err != nil {
		return installation{}, err
	}
	unlock, err := Lock(ctx, c.path("lock"))
	if err != nil {
		return installation{}, err
	}
	defer unlock()

	if err := installPackages(ctx, missingPackages(ctx, c, embedded)); err != nil {
		return installation{}, err
	}
	bin, err := findPostgres(ctx)
	if err != nil {
		return installation{}, err
	}
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error {
		return c.fill(chdbEntry, func(work string) (string, error) { return fetchChDB(ctx, work) })
	})
	if !embedded {
		g.Go(func() error {
			return c.fill(kafkaEntry, func(work string) (string, error) { return fetchKafka(ctx, work) })
		})
	}
	return installation{postgresBin: bin, chdbLibrary: c.path(chdbEntry), kafkaJars: c.path(kafkaEntry)}, g.Wait()
}

func fetchChDB(ctx context.Context, work string) (string, error) {
	platform := runtime.GOOS + "/" + runtime.GOARCH
	name, ok := chdbPackages[platform]
	if !ok {
		return "", fmt.Errorf("chDB has no build for %s; use an amd64 or arm64 machine", platform)
	}
	pack := exec.CommandContext(ctx, "npm", "pack", "--prefer-offline", "--ignore-scripts", name+"@"+chdbVersion)
	pack.Dir = work
	if err := run(pack); err != nil {
		return "", err
	}
	archives, err := os.ReadDir(work)
	if err != nil {
		return "", err
	}
	if len(archives) != 1 {
		return "", fmt.Errorf("npm pack left %d files in place of one archive; check npm's pack-destination setting", len(archives))
	}
	const library = "package/libchdb.so"
	unpack := exec.CommandContext(ctx, "tar", "-xzf", archives[0].Name(), library)
	unpack.Dir = work
	return filepath.Join(work, library), run(unpack)
}

func fetchKafka(ctx context.Context, work string) (string, error) {
	if err := os.WriteFile(filepath.Join(work, "pom.xml"), []byte(kafkaDependencies), 0o644); err != nil {
		return "", err
	}
	jars := filepath.Join(work, "jars")
	mvn := exec.CommandContext(ctx, "mvn", "--batch-mode", "--quiet",
		mavenCopyPlugin+":copy-dependencies", "-DincludeScope=runtime", "-DoutputDirectory="+jars)
	mvn.Dir = work
	return jars, run(mvn)
}

// ErrNoMicromamba says why Postgres18 cannot be had.
var ErrNoMicromamba = errors.New("PostgreSQL 18 comes from conda-forge, which needs micromamba on PATH")

// Postgres18 returns the directory of PostgreSQL 18's programs, after installing them if they are missing.
func Postgres18(ctx context.Context) (string, error) {
	c, err := openCache()
	if os.Geteuid() == 0 { // the postgres user cannot reach root's home
		c = "/var/cache/treeline"
		err = os.MkdirAll(string(c), 0o755)
	}
	if err != nil {
		return "", err
	}
	unlock, err := Lock(ctx, c.path("lock"))
	if err != nil {
		return "", err
	}
	defer unlock()
	// The programs know where they were installed, so the cache's entry is only a mark beside them.
	prefix, mark := c.path(postgresEntry), postgresEntry+".installed"
	if !c.has(mark) && !onPath("micromamba") {
		return "", ErrNoMicromamba
	}
	return filepath.Join(prefix, "bin"), c.fill(mark, func(work string) (string, error) {
		if err := os.RemoveAll(prefix); err != nil {
			return "", err
		}
		done := filepath.Join(work, mark)
		create := exec.CommandContext(ctx, "micromamba", "create", "--yes", "--quiet", "--prefix", prefix, "--channel", "conda-forge", "postgresql=18")
		return done, errors.Join(run(create), os.WriteFile(done, nil, 0o644))
	})
}
