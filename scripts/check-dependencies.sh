#!/bin/sh
# Holds the dependencies against deny.toml. Advisories need their database, and so the internet.
set -eu
cd "$(dirname "$0")/.."
. scripts/lib.sh

need_from_conda cargo-deny

cargo deny --locked check bans licenses sources
if timeout 60 cargo deny fetch db 2>/dev/null; then
    cargo deny --locked check advisories
else
    echo "*** SKIPPED advisories: their database cannot be reached ***" >&2
fi
