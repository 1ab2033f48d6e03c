# Build from the root of a checkout, or of a release archive for Linux:
#   docker build -f deploy/Dockerfile -t treeline:dev .
FROM --platform=$BUILDPLATFORM golang:1.26-alpine AS build
ARG TARGETARCH VERSION COMMIT
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/go/pkg/mod --mount=type=cache,target=/root/.cache/go-build \
    if [ -f go.mod ]; then \
      CGO_ENABLED=0 GOARCH=$TARGETARCH go build -trimpath -o treeline \
        -ldflags "-s -w -X main.stampedVersion=$VERSION -X main.stampedCommit=$COMMIT" ./cmd/treeline; \
    fi

FROM alpine:3
RUN apk add --no-cache ca-certificates \
 && addgroup -g 10001 treeline && adduser -D -H -u 10001 -G treeline treeline \
 && mkdir -p /treeline/state && chown treeline:treeline /treeline/state
COPY --from=build /src/treeline /usr/local/bin/treeline
# By number, so that Kubernetes can tell that it is not root.
USER 10001:10001
# The defaults then name /treeline/treeline.yml and /treeline/state. Nothing but that and /tmp is written to.
WORKDIR /treeline
EXPOSE 8080
ENTRYPOINT ["treeline"]
CMD ["run", "--listen", ":8080"]
