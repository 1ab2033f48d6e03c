GOLANGCI_VERSION := v2.15.0
BUF_VERSION := v1.75.0
CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/treeline
GOLANGCI := $(CACHE)/golangci-lint-$(GOLANGCI_VERSION)/golangci-lint
BUF := $(CACHE)/buf-$(BUF_VERSION)/buf
FUZZTIME ?= 10m

VERSION := $(shell git describe --tags --match 'v[0-9]*' --dirty 2>/dev/null || echo dev)
COMMIT := $(shell git describe --always --exclude '*' --abbrev=12 --dirty 2>/dev/null)
STAMPS = -X main.stampedVersion=$(VERSION) -X main.stampedCommit=$(COMMIT)

GOOS ?= $(shell go env GOOS)
GOARCH ?= $(shell go env GOARCH)
DIST := dist
RELEASE = treeline-$(VERSION)-$(GOOS)-$(GOARCH)
# This keeps the builder's paths out of a release, at the price of compiling every package again.
RELEASE_FLAGS := -trimpath
SHA256 = $(if $(shell command -v sha256sum),sha256sum,shasum -a 256)

# The same for every target, so that they share one set of compiled packages.
export CGO_ENABLED := 0

.PHONY: build release image devstack stack-up stack-down demo bench soak test test-external lint proto fuzz

## build: the static binary bin/treeline
build:
	go build -ldflags '$(STAMPS)' -o bin/treeline ./cmd/treeline

## release: the binary, the manual and the deployment files in an archive in dist/ (GOOS and GOARCH pick the platform)
release:
	rm -rf "$(DIST)/$(RELEASE)"
	GOOS=$(GOOS) GOARCH=$(GOARCH) go build $(RELEASE_FLAGS) -ldflags '-s -w $(STAMPS)' -o "$(DIST)/$(RELEASE)/treeline" ./cmd/treeline
	cp -R README.md CHANGELOG.md docs deploy schemas docker-compose.yml .dockerignore "$(DIST)/$(RELEASE)"
	find "$(DIST)/$(RELEASE)" -name '*.go' -delete
	chmod -R a+rX "$(DIST)/$(RELEASE)"
	cd "$(DIST)" && tar -czf $(RELEASE).tar.gz $(RELEASE) && rm -r $(RELEASE) && $(SHA256) treeline-*.tar.gz > SHA256SUMS

## image: the container image treeline:VERSION
image:
	docker build -f deploy/Dockerfile --build-arg VERSION=$(VERSION) --build-arg COMMIT=$(COMMIT) -t treeline:$(VERSION) .

devstack:
	@go build -o bin/devstack ./cmd/devstack

## stack-up: local servers, with their addresses in .stack/env (KAFKA=embedded needs no Java)
stack-up: devstack
	@bin/devstack up

## stack-down: stop those servers and remove their data
stack-down: devstack
	@bin/devstack down

## demo: the pipeline at work on private servers (KEEP=1 leaves it running; KAFKA=apache uses Apache Kafka)
demo: build devstack
	@bin/devstack demo

## bench: speed, delay and memory, beside the peers (BENCH_ROWS=20000 for a quick trial)
bench:
	go test -v -run '^$$' -bench . -benchtime 1x -timeout 120m ./test/bench

## test: every test; those that need servers start their own (PG_BINDIR picks the PostgreSQL)
# The e2e tests build the binary themselves, so the test cache cannot tell when they are stale. Vetting is left to lint.
# They start first, so that the other packages run while the tests of outages mostly wait.
test:
	go test -vet=off -count=1 -timeout 80m -parallel 4 ./test/e2e ./...

## test-external: the e2e tests on the servers in POSTGRES_URL, KAFKA_BROKERS and CLICKHOUSE_URL (RUN picks tests)
test-external:
	SERVERS=external go test -v -count=1 -timeout 120m -parallel 3 -run '$(value RUN)' ./test/e2e

## soak: a seeded campaign of faults (SOAK_SEEDS="1 2", SOAK_FAULTS for each)
SOAK_SEEDS ?= 1 2 3 4 5
SOAK_FAULTS ?= 100
soak:
	SOAK_SEEDS="$(SOAK_SEEDS)" SOAK_FAULTS=$(SOAK_FAULTS) go test -v -count=1 -timeout 0 -run TestSoak ./test/e2e

## lint: go vet and golangci-lint
lint: $(GOLANGCI)
	go vet ./...
	$(GOLANGCI) run

$(GOLANGCI):
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_VERSION)

## proto: lint the query API's definition, and generate its Go code and its OpenAPI document
proto: $(BUF)
	$(BUF) lint
	$(BUF) generate

$(BUF):
	GOBIN=$(@D) go install github.com/bufbuild/buf/cmd/buf@$(BUF_VERSION)

## fuzz: each fuzz target in turn, for FUZZTIME
fuzz:
	@set -e; packages=$$(go list ./...); for package in $$packages; do \
		names=$$(go test -list '^Fuzz' $$package) || { echo "$$names"; exit 1; }; \
		for target in $$(echo "$$names" | grep '^Fuzz'); do \
			echo "$$package: $$target"; \
			go test -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) $$package; \
		done; \
	done
