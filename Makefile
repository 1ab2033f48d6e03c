GOLANGCI_VERSION := v2.15.0
CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/treeline
GOLANGCI := $(CACHE)/golangci-lint-$(GOLANGCI_VERSION)/golangci-lint
FUZZTIME ?= 10m

# The same for every target, so that they share one set of compiled packages.
export CGO_ENABLED := 0

.PHONY: build devstack stack-up stack-down demo bench test lint fuzz

## build: the static binary bin/treeline
build:
	go build -o bin/treeline ./cmd/treeline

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

## bench: throughput and memory on Apache Kafka (BENCH_ROWS=20000 for a quick trial)
bench:
	go test -v -run '^$$' -bench . -benchtime 1x -timeout 120m ./test/bench

## test: every test; those that need servers start their own (PG_BINDIR picks the PostgreSQL)
# The e2e tests build the binary themselves, so the test cache cannot tell when they are stale.
test:
	go test -count=1 -timeout 60m -parallel 3 ./...

## lint: go vet and golangci-lint
lint: $(GOLANGCI)
	go vet ./...
	$(GOLANGCI) run

$(GOLANGCI):
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_VERSION)

## fuzz: each fuzz target in turn, for FUZZTIME
fuzz:
	@set -e; packages=$$(go list ./...); for package in $$packages; do \
		names=$$(go test -list '^Fuzz' $$package) || { echo "$$names"; exit 1; }; \
		for target in $$(echo "$$names" | grep '^Fuzz'); do \
			echo "$$package: $$target"; \
			go test -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) $$package; \
		done; \
	done
