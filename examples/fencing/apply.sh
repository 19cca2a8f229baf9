#!/bin/sh
# A Terraform-style apply: read the state, work for a while, write the state back.
set -eu
wanted=$(cat)

state=$(./store.sh read "$KEYLANE_KEY" "$KEYLANE_FENCE")
serial=$(echo "$state" | sed -n '1s/^serial \([0-9]*\):.*/\1/p')

echo "applying $wanted to $KEYLANE_KEY with fence $KEYLANE_FENCE"
sleep "${APPLY_SECONDS:-10}"

./store.sh write "$KEYLANE_KEY" "$KEYLANE_FENCE" "serial $((${serial:-0} + 1)): $wanted"
