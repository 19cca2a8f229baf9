#!/bin/sh
# Packs the binary KEYLANE into a release archive, and prints its path. See `make dist`.
set -eu
cd "$(dirname "$0")/.."
. scripts/lib.sh

[ $# = 1 ] || fail "usage: $0 KEYLANE"
keylane=$1
name=keylane-$("$keylane" --version | cut -d ' ' -f 2)-$(rustc -vV | sed -n 's/^host: //p')
make_scratch

folder=$scratch/$name
mkdir -p "$folder/completions" "$folder/man" "$target/dist"
cp "$keylane" README.md CHANGELOG.md LICENSE-* "$folder"
"$keylane" completions bash >"$folder/completions/keylane.bash"
"$keylane" completions fish >"$folder/completions/keylane.fish"
"$keylane" completions zsh >"$folder/completions/_keylane"
"$keylane" man >"$folder/man/keylane.1"

tar -czf "$target/dist/$name.tar.gz" -C "$scratch" "$name"
echo "$target/dist/$name.tar.gz"
