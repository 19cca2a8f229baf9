#!/bin/sh
# Checks that no service depends on another, and that the dependencies agree with deny.toml.
# Advisories need their database, and so the internet.
set -eu
cd "$(dirname "$0")/.."
. scripts/lib.sh

# So a program that uses the executor as a library compiles no other service.
for service in coordinator executor ingest; do
    crates=$(cargo tree --locked --package "keylane-$service" --edges normal,build --prefix none)
    others=$(echo "$crates" | grep -E '/(coordinator|executor|ingest)(/core)?\)' |
        grep -v -E "/$service(/core)?\)" || true)
    [ -z "$others" ] || fail "keylane-$service depends on another service: $others"
done

need_from_conda cargo-deny

cargo deny --locked check bans licenses sources
if timeout 60 cargo deny fetch db 2>/dev/null; then
    cargo deny --locked check advisories
else
    echo "*** SKIPPED advisories: their database cannot be reached ***" >&2
fi
