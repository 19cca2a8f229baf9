# From the sources, in the root of the checkout:
#   docker build -f deploy/Dockerfile -t keylane .
# From a binary named `keylane` in the folder DIR, such as an unpacked release archive:
#   docker build -f deploy/Dockerfile -t keylane --target prebuilt DIR

# The base's C library must be at least as new as the one that the binary was built against.
ARG BASE_IMAGE=debian:bookworm-slim
ARG BUILD_IMAGE=rust:1-bookworm

FROM ${BASE_IMAGE} AS base
# tini reaps what commands leave behind. The certificates are for HTTPS actions.
RUN if ! command -v tini || [ ! -e /etc/ssl/certs/ca-certificates.crt ]; then \
        apt-get update && apt-get install -y --no-install-recommends ca-certificates tini && \
        rm -rf /var/lib/apt/lists/*; \
    fi && \
    echo 'keylane:x:65532:65532::/var/lib/keylane:/bin/sh' >>/etc/passwd && \
    echo 'keylane:x:65532:' >>/etc/group && \
    install -d -o 65532 -g 65532 /var/lib/keylane
ENV KEYLANE_CONFIG=/etc/keylane/keylane.toml \
    KEYLANE_INGEST_LISTEN=:7070 \
    KEYLANE_INGEST_DATA=/var/lib/keylane/spool \
    KEYLANE_INGEST_ADMIN=:7071 \
    KEYLANE_COORDINATOR_ADMIN=:7071 \
    KEYLANE_EXECUTOR_ADMIN=:7071
WORKDIR /var/lib/keylane
# A number, so that Kubernetes can tell that it is not root.
USER 65532:65532
EXPOSE 7070 7071
ENTRYPOINT ["tini", "--", "keylane"]

# Before the build stage, since a builder without BuildKit runs every stage up to its target.
FROM base AS prebuilt
COPY keylane /usr/local/bin/keylane

FROM ${BUILD_IMAGE} AS build
WORKDIR /src
COPY . .
RUN cargo build --locked --profile dist

FROM base
COPY --from=build /src/target/dist/keylane /usr/local/bin/keylane
