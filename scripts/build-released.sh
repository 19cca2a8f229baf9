#!/bin/sh
# Builds the last release's `keylane` and its library example from git history, for the tests of
# upgrades, and prints their folder. They are kept in target/released, and built only once.
#
# It is quickest after `cargo test --workspace --no-run`, whose dependencies it borrows.
# KEYLANE_TEST_RELEASED names a folder that has the two programs already.
set -eu
cd "$(dirname "$0")/.."
. scripts/lib.sh

# Release 0.1.0.
COMMIT=dd9852a5adeb6ba35de82c13020d5a46a010f248

released=${KEYLANE_TEST_RELEASED:-$target/released}
if [ -n "${KEYLANE_TEST_RELEASED:-}" ] || [ "$(cat "$released/commit" 2>/dev/null)" = $COMMIT ]; then
    echo "$released"
    exit
fi
rm -rf "$released"

has_commit() { git cat-file -e "$COMMIT^{commit}" 2>/dev/null; }
if ! has_commit && [ "$(git rev-parse --is-shallow-repository 2>/dev/null)" = true ]; then
    git fetch --quiet --depth 1 origin $COMMIT || true
fi
has_commit || fail "the last release, commit $COMMIT, is not in this checkout's history"

mkdir -p "$target"
TMPDIR=$(cd "$target" && pwd)
export TMPDIR
make_scratch
git archive $COMMIT | tar -x -C "$scratch"

# Cargo gives both versions' own crates the same file names, and would take one's for the other's.
# So the release is built in a copy of the target folder, from which those crates are removed.
borrowed=$scratch/target/debug
mkdir -p "$borrowed"
for folder in deps build .fingerprint; do
    [ ! -d "$target/debug/$folder" ] || cp -Rp "$target/debug/$folder" "$borrowed"
done
rm -rf "$borrowed"/.fingerprint/keylane*

# With the whole workspace and an example, the dependencies get the features that tests give them.
(cd "$scratch" && CARGO_INCREMENTAL=0 "${CARGO:-cargo}" build --locked --target-dir target \
    --workspace --bin keylane --example balances) >&2

mkdir -p "$released/examples"
mv "$borrowed/examples/balances" "$released/examples"
mv "$borrowed/keylane" "$released"
echo $COMMIT >"$released/commit"
echo "$released"
