#!/bin/sh
# Pretends to build a preview of the commit $1, which takes $2 seconds.
say() { printf '%s: %s\n' "$KEYLANE_KEY" "$1" | tee -a builds.log; }

# The next build of this pull request starts only after this has run.
trap 'say "stopped $1"; exit 1' TERM

say "building $1"
sleep "$2" &
wait $! && say "published $1"
