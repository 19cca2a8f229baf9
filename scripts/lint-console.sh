#!/bin/sh
# Lints and type-checks the console's scripts, with Debian's eslint and node-typescript.
set -eu
cd "$(dirname "$0")/../coordinator/src/console"

for program in eslint tsc; do
    if ! command -v "$program" >/dev/null; then
        echo "lint-console.sh: $program is missing; apt-get install eslint node-typescript" >&2
        exit 1
    fi
done

# Only Debian's own node knows where Debian keeps modules.
export NODE_PATH="${NODE_PATH:+$NODE_PATH:}/usr/share/nodejs:/usr/lib/nodejs"
eslint --format unix --max-warnings 0 assets
tsc --project .
