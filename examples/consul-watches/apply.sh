#!/bin/sh
# Pretends to apply the value $1 to whatever the key names.
printf '%s=%s\n' "$KEYLANE_KEY" "$1" | tee -a applied.log
