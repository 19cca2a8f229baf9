#!/bin/sh
# Lints the programs that the examples, the benchmark and the tests have in other languages, and
# checks the types of all but the tests' worker.
set -eu
cd "$(dirname "$0")/.."
. scripts/lib.sh

for program in flake8 mypy eslint tsc go tofu; do
    command -v "$program" >/dev/null || fail "$program is missing; .ci/run says where to get it"
done

git ls-files '*.py' | xargs flake8 --max-line-length 110
# One at a time, since they are separate programs. Debian's Python has Debian's psycopg.
git ls-files '*.py' ':!tests' |
    xargs -n 1 mypy --strict --python-executable /usr/bin/python3 --cache-dir "$target/mypy"
need_from_pypi
mypy --strict --python-executable "$python_tools/python3" --cache-dir "$target/mypy-tools" \
    tests/black_box/executor/collector.py

# Only Debian's own node knows where Debian keeps modules.
export NODE_PATH="${NODE_PATH:+$NODE_PATH:}/usr/share/nodejs:/usr/lib/nodejs"
eslint --format unix --max-warnings 0 --config coordinator/src/console/.eslintrc.json --env node \
    examples/workers
tsc --allowJs --checkJs --noEmit --strict --target es2020 --module commonjs --lib es2020 \
    --typeRoots scripts/none scripts/node.d.ts examples/workers/worker.js

unformatted=$(gofmt -l examples)
[ -z "$unformatted" ] || fail "run gofmt -w on $unformatted"
go vet examples/workers/worker.go
tofu fmt -check -diff examples/state-lock
